"""Dividing the processor's cores among networks that run at the same time."""

import contextvars
import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Output = TypeVar("Output")

_MANY_CORES = 8

_extra_callers: list[int] = []  # For each `map_sharing_cores` that is running: its threads but one.
_caller_has_left = contextvars.ContextVar[threading.Event]("caller_has_left")


def map_sharing_cores(
    function: Callable[[Item], Output], items: Sequence[Item], threads: int
) -> list[Output]:
    """Map on some threads, whose networks split the cores. That beats taking turns on all."""
    _extra_callers.append(extra := max(min(threads, len(items)) - 1, 0))
    has_left = threading.Event()
    with ThreadPoolExecutor(
        threads, initializer=_caller_has_left.set, initargs=(has_left,)
    ) as pool:
        try:
            return list(pool.map(function, items))
        finally:
            has_left.set()
            _extra_callers.remove(extra)


def stop_if_abandoned() -> None:
    """End a thread of `map_sharing_cores` whose caller has left, as after Ctrl-C."""
    if (has_left := _caller_has_left.get(None)) and has_left.is_set():
        raise CancelledError


def share_of_cores(callers: int = 1) -> int:
    """Return how many threads a network should use now, with at least so many callers."""
    return max(_usable_cores() // max(1 + sum(_extra_callers), callers), 1)


def worker_count() -> int:
    """Return how many copies of a network to run at once. Each takes memory, so big ones share."""
    cores = _usable_cores()
    return min(cores, 2) if cores < _MANY_CORES else 4


@functools.cache
def _usable_cores() -> int:
    import loky

    return int(loky.cpu_count())  # Within the affinity, and a container's quota.
