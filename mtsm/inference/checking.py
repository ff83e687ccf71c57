"""Marking the captions that a person should look at."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from mtsm.images.loading import ImageSource
from mtsm.inference import matching
from mtsm.inference.caption import Caption

# At least nine in ten of people's own captions of validation images match better than this.
REVIEW_BELOW = 0.11


class Check(NamedTuple):
    """An image and its caption.

    Attributes:
        first_choice: The model's own best text, after reranking. It must pass too, since a caption
            that was picked for its match nearly always would.
    """

    image: ImageSource
    caption: Caption
    first_choice: str | None = None


def checked(checks: Sequence[Check], precision: str) -> list[Caption]:
    """Return the captions with their `match` and `review`."""
    texts = [one.caption.text for one in checks]
    firsts = [one.first_choice or one.caption.text for one in checks]
    values = matching.match([one.image for one in checks] * 2, texts + firsts, precision=precision)
    return [
        dataclasses.replace(x, match=own, review=min(own, first) < REVIEW_BELOW or x.truncated)
        for (_, x, _), own, first in zip(checks, values, values[len(checks) :], strict=False)
    ]
