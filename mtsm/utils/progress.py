"""Progress bars, on standard error or in a notebook."""

import sys
from typing import Any, NoReturn

from tqdm.auto import tqdm


class _Bar(tqdm):  # type: ignore[type-arg]
    def display(self, *args: Any, **kwargs: Any) -> Any:
        # A message redraws every bar, and one that is drawn before its delay is never cleared.
        is_due = self.format_dict["elapsed"] >= self.delay
        return super().display(*args, **kwargs) if is_due else None


def progress_bar(
    total: int | None, description: str, unit: str, enabled: bool = True
) -> "tqdm[NoReturn]":
    """Return a bar with the rate and the time left, if the total is known."""
    is_interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
    interval = 0.2 if is_interactive else 15  # A log file keeps every redraw.
    return _Bar(
        total=total,
        desc=description,
        unit=unit,
        disable=not enabled or total == 0,
        leave=False,
        smoothing=0.05,
        dynamic_ncols=True,
        delay=0 if is_interactive else interval,
        mininterval=interval,
        maxinterval=60,
    )
