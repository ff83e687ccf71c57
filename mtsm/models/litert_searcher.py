"""The search in NumPy, over a model's `encode` and `step` in LiteRT."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mtsm.decoding.stepping import Candidates
from mtsm.litert.network import Arrays, Network
from mtsm.models.searcher import Search, Searcher
from mtsm.settings.groups import DecodeSettings
from mtsm.text.tokenizer import SpecialIds

ENCODE, STEP = "encode", "step"  # The signatures.
MEMORY, CACHE = "memory_", "cache_"  # How the names of their other inputs and outputs begin.


class LiteRtSearcher(Searcher):
    """A subclass says where the network comes from."""

    def network(self, decoding: DecodeSettings) -> Network:
        """Return the network for these settings."""
        raise NotImplementedError

    def _checked_regions(self, inputs: Mapping[str, Any]) -> Arrays:
        mask = np.asarray(inputs["region_mask"], bool)
        self._require_width(inputs["features"])
        # The padding goes through the layers too, and a NaN would outlast the mask.
        return {"region_mask": mask} | {
            name: np.where(mask[..., None], np.asarray(inputs[name], np.float32), 0)
            for name in ("features", "boxes")
        }

    def _run(
        self, search: Search, inputs: Mapping[str, Any], decoding: DecodeSettings
    ) -> Candidates:
        images, special = np.int32(len(inputs["features"])), self.vocabulary.special_ids
        function, count, limits, option = search
        steps = Steps(self.network(decoding), inputs, special)
        return function(
            steps, np.arange(images).repeat(count), images, count, limits, option, special
        )


class Steps:
    """The step function of one search. It leaves out the images whose captions have all ended.

    The search's state is the index of each row in the caches, so reordering beams and dropping
    finished ones take one copy of the caches between them.
    """

    def __init__(self, network: Network, inputs: Mapping[str, Any], special: SpecialIds) -> None:
        self._network, self._special, self._images = network, special, len(inputs["features"])
        encoded, specs = network(ENCODE, **inputs), network.inputs(STEP)
        self._caches = {
            name: encoded.get(
                name, np.zeros((self._images, *(max(x, 0) for x in shape[1:])), dtype)
            )
            for name, (shape, dtype) in specs.items()
            if name.startswith(CACHE)
        }
        self._memory = {name: x for name, x in encoded.items() if name.startswith(MEMORY)}
        self._by_image = [name for name in self._memory if -1 in specs[name].shape]
        # A decoder of a user's own may lay out its memory otherwise than image by image.
        self._can_drop = all(
            specs[name].shape[0] == -1 and len(self._memory[name]) == self._images
            for name in self._by_image
        )
        self._active = np.arange(self._images)

    def __call__(self, token_ids: Any, position: Any, indices: Any) -> tuple[Any, Any]:
        rows = np.arange(len(token_ids)).reshape(self._images, -1)
        self._drop_finished(token_ids[rows])
        # Before the first word, an image's rows are all the same.
        computed = rows[self._active, : None if position else 1]
        chosen = computed.ravel()
        caches = {name: x.take(indices[chosen], 0) for name, x in self._caches.items()}
        given = {"token_ids": token_ids[chosen].astype(np.int32), "position": np.int32(position)}
        self._caches = self._network(STEP, **given, **self._memory, **caches)
        logits = self._caches.pop("logits")

        indices = np.zeros_like(rows)  # The search does not read a finished row's logits.
        indices[self._active] = np.arange(computed.size).reshape(computed.shape)
        return logits if computed.size == rows.size else logits[indices.ravel()], indices.ravel()

    def _drop_finished(self, token_ids: np.ndarray) -> None:
        last = token_ids[self._active]
        continues = ((last != self._special.pad) & (last != self._special.end)).any(axis=1)
        if self._can_drop and continues.any() and not continues.all():
            self._active = self._active[continues]
            self._memory |= {name: self._memory[name][continues] for name in self._by_image}
