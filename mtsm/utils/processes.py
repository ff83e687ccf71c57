"""Work in a process of its own, which gives its memory back and can be stopped at any moment."""

from collections.abc import Callable
from typing import Any, TypeVar

from mtsm.errors import MtsmError

T = TypeVar("T")


def in_own_process(what: str, function: Callable[..., T], *arguments: Any) -> T:
    """Return the function's result, or raise its error. `what` names the work in a message."""
    import loky  # Unlike multiprocessing, it does not run the user's script again.

    executor = loky.ProcessPoolExecutor(1)
    try:
        return executor.submit(function, *arguments).result()
    except loky.BrokenProcessPool:
        raise MtsmError(f"{what} was killed. The memory may have run out.") from None
    finally:
        executor.shutdown(kill_workers=True)
