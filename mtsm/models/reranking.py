"""Ordering an image's beams or samples by a second opinion, such as `mtsm.match`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mtsm.errors import SettingsError
from mtsm.settings.groups import DecodeSettings

# From images and as many texts, to a number for each pair that is higher for a better one.
Rerank = Callable[[list[Any], list[str]], Sequence[float]]


class Reranker(NamedTuple):
    """A `Rerank` function, and the images of one batch."""

    function: Rerank
    images: Sequence[Any]

    def order(self, texts: Sequence[Sequence[str]], scores: np.ndarray) -> np.ndarray:
        """Return each image's candidates' indices, best first. A tie keeps the search's order."""
        is_caption = scores > -np.inf  # A search can find fewer than it has beams.
        pairs = np.argwhere(is_caption).tolist()
        found = self.function(
            [self.images[image] for image, _ in pairs],
            [texts[image][row] for image, row in pairs],
        )
        if np.shape(found) != (len(pairs),):
            raise SettingsError(
                f"`rerank` must return a number for each of its {len(pairs)} pairs."
            )
        values = np.full(scores.shape, -np.inf)
        values[is_caption] = found
        return np.argsort(-values, axis=1, kind="stable")


def candidate_count(settings: DecodeSettings) -> int:
    """Return how many captions of an image are reranked: all its beams, or all its samples."""
    count = max(settings.num_captions, 1 if settings.is_sampling else settings.beam_size)
    if count == 1:
        setting = "num_captions" if settings.is_sampling else "beam_size"
        raise SettingsError(f"Reranking needs several captions to choose from. Raise {setting}.")
    return count
