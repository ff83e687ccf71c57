"""Chunks of items: `itertools.batched` with a memory limit, and reading one ahead."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

_MAX_CHUNK_BYTES = 2**28


def chunked(
    items: Iterable[T], size: int, nbytes: Callable[[T], int] | None = None
) -> Iterator[list[T]]:
    """Yield lists of `size` items. The last may be shorter.

    With `nbytes`, which measures an item, a list also ends once it holds more than 256 MiB.
    """
    chunk: list[T] = []
    for item in items:
        chunk.append(item)
        if len(chunk) == size or (nbytes and sum(map(nbytes, chunk)) > _MAX_CHUNK_BYTES):
            yield chunk
            chunk = []
    if chunk:
        yield chunk


def prefetched(chunks: Iterator[list[T]]) -> Iterator[list[T]]:
    """Yield each chunk while a thread makes the next."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(lambda: next(chunks, []))
        while chunk := future.result():
            future = pool.submit(lambda: next(chunks, []))
            yield chunk
