"""Dividing the processor's cores among networks that run at the same time."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Output = TypeVar("Output")

_extra_callers: list[int] = []  # For each `map_sharing_cores` that is running: its threads but one.


def map_sharing_cores(
    function: Callable[[Item], Output], items: Sequence[Item], threads: int
) -> list[Output]:
    """Map on some threads, whose networks split the cores. That beats taking turns on all."""
    _extra_callers.append(extra := max(min(threads, len(items)) - 1, 0))
    try:
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(function, items))
    finally:
        _extra_callers.remove(extra)


def share_of_cores() -> int:
    """Return how many threads a network should use now."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max((cores or 1) // (1 + sum(_extra_callers)), 1)
