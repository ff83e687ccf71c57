"""Work in a process of its own, which gives its memory back and can be stopped at any moment."""

import ctypes
import os
import signal
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from mtsm.errors import MtsmError

T = TypeVar("T")

_PR_SET_PDEATHSIG = 1


def in_own_process(what: str, function: Callable[..., T], *arguments: Any) -> T:
    """Return the function's result, or raise its error. `what` names the work in a message."""
    import loky  # Unlike multiprocessing, it does not run the user's script again.

    executor = loky.ProcessPoolExecutor(1, initializer=_end_with, initargs=(os.getpid(),))
    try:
        return executor.submit(function, *arguments).result()
    except loky.BrokenProcessPool:
        raise MtsmError(f"{what} was killed. The memory may have run out.") from None
    finally:
        executor.shutdown(kill_workers=True)


def _end_with(parent: int) -> None:
    """A killed parent stops nobody, and a thread could not act while the converter runs."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)
