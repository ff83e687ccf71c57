"""Marking the captions that a person should look at."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mtsm.inference import matching
from mtsm.inference.caption import Caption
from mtsm.runtimes.runtime import DOUBTFUL_BELOW

# At least nine in ten of people's own captions of validation images match better than this.
REVIEW_BELOW = 0.11


class Check(NamedTuple):
    """An image's embedding and its caption.

    Attributes:
        first_choice: The model's own best text, after reranking. It must pass too, since a caption
            that was picked for its match nearly always would.
    """

    embedding: np.ndarray
    caption: Caption
    first_choice: str | None = None


def checked(checks: Sequence[Check], precision: str) -> list[Caption]:
    """Return the captions with their `match` and `review`."""
    texts = [one.caption.text for one in checks]
    firsts = [one.first_choice or one.caption.text for one in checks]
    embeddings = [one.embedding for one in checks]
    values = matching.default_matcher(precision).cosines(embeddings * 2, texts + firsts)
    return [
        dataclasses.replace(x, match=own, review=min(own, first) < REVIEW_BELOW or _is_doubtful(x))
        for (_, x, _), own, first in zip(checks, values, values[len(checks) :], strict=False)
    ]


def _is_doubtful(caption: Caption) -> bool:
    return caption.truncated or (caption.support is not None and caption.support < DOUBTFUL_BELOW)
