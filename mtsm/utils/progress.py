"""Time estimates, and progress bars on standard error or in a notebook."""

import logging
import sys
import time
from typing import Any, NoReturn

from tqdm.auto import tqdm

_ESTIMATE_AFTER_SECONDS = 10

logger = logging.getLogger(__name__)


class _Bar(tqdm):  # type: ignore[type-arg]
    def display(self, *args: Any, **kwargs: Any) -> Any:
        # A message redraws every bar, and one that is drawn before its delay is never cleared.
        is_due = self.format_dict["elapsed"] >= self.delay
        return super().display(*args, **kwargs) if is_due else None


def progress_bar(
    total: int | None, description: str, unit: str, enabled: bool = True, done: int = 0
) -> "tqdm[NoReturn]":
    """Return a bar with the rate and the time left, if the total is known."""
    is_interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
    interval = 0.2 if is_interactive else 15  # A log file keeps every redraw.
    return _Bar(
        total=total,
        initial=done,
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


class Estimate:
    """Says once, as soon as the pace is known, how long some work will take if that is minutes."""

    def __init__(self, work: str, total: int) -> None:
        self.work, self.left = work, total
        self._started: float | None = None
        self._timed, self._is_said = 0, False

    def advance(self, count: int = 1) -> None:
        """Count finished items. The first are not timed, since they include loading."""
        self.left -= count
        if self._started is None:
            self._started = time.monotonic()
            return
        self._timed += count
        seconds = time.monotonic() - self._started
        if not self._is_said and seconds >= _ESTIMATE_AFTER_SECONDS:
            self._is_said = True
            if (minutes := self.left * seconds / self._timed / 60) >= 1.5:
                logger.info("%s will take about %.0f more minutes.", self.work, minutes)
