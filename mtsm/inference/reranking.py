"""Ordering an image's beams or samples by a second opinion, such as `mtsm.match`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mtsm.errors import SettingsError
from mtsm.runtimes.runtime import Generated
from mtsm.settings.groups import DecodeSettings

# From images and as many texts, to a number for each pair that is higher for a better one.
Rerank = Callable[[list[Any], list[str]], Sequence[float]]


def reranked(function: Rerank, pairs: Sequence[tuple[Any, Generated]]) -> list[Generated]:
    """Order each image's hypotheses by the function. A tie keeps the search's order."""
    each, found = [image for image, one in pairs for _ in one.hypotheses], [x for _, x in pairs]
    values = function(each, [hypothesis.text for one in found for hypothesis in one.hypotheses])
    if np.shape(values) != (len(each),):
        raise SettingsError(f"`rerank` must return a number for each of its {len(each)} pairs.")
    ends = np.cumsum([len(one.hypotheses) for one in found])
    return [
        one._replace(hypotheses=[one.hypotheses[i] for i in np.argsort(-own, kind="stable")])
        for one, own in zip(found, np.split(np.asarray(values, float), ends[:-1]), strict=True)
    ]


def candidate_count(settings: DecodeSettings) -> int:
    """Return how many captions of an image are reranked: all its beams, or all its samples."""
    count = max(settings.num_captions, 1 if settings.is_sampling else settings.beam_size)
    if count == 1:
        setting = "num_captions" if settings.is_sampling else "beam_size"
        raise SettingsError(f"Reranking needs several captions to choose from. Raise {setting}.")
    return count
