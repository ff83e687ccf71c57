"""Marking the captions that a person should look at."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator

from mtsm.errors import ImageError
from mtsm.models.caption import Caption, Result
from mtsm.utils.iteration import chunked

# At least nine in ten of people's own captions of validation images match better than this.
REVIEW_BELOW = 0.11

_BATCH_SIZE = 16


def checked(
    caption_each: Callable[[Iterable[str]], Iterator[Result]], names: Iterable[str]
) -> Iterator[Result]:
    """Yield what `caption_each` does, with each caption's `match` and `review`."""
    names, again = itertools.tee(names)
    for batch in chunked(zip(again, caption_each(names), strict=True), _BATCH_SIZE):
        pairs = [(name, result) for name, result in batch if isinstance(result, Caption)]
        found = iter(_check(pairs) if pairs else ())
        yield from (next(found) if isinstance(result, Caption) else result for _, result in batch)


def _check(pairs: list[tuple[str, Caption]]) -> list[Result]:
    from mtsm.evaluation.matching import match  # A bad path is reported without TensorFlow.

    try:
        values = match(*zip(*pairs, strict=True))
    except ImageError as error:  # It has gone since it was captioned, or it was a pipe.
        return [error] if len(pairs) == 1 else [x for pair in pairs for x in _check([pair])]
    return [
        dataclasses.replace(caption, match=value, review=value < REVIEW_BELOW or caption.truncated)
        for (_, caption), value in zip(pairs, values, strict=True)
    ]
