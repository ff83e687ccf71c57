"""The search in NumPy, over a model's `encode` and `step` in LiteRT."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mtsm.decoding.search import Search
from mtsm.decoding.stepping import Candidates
from mtsm.runtimes.litert.network import Arrays, Network
from mtsm.text.tokenizer import SpecialIds

ENCODE, STEP = "encode", "step"  # The signatures.
MEMORY, CACHE = "memory_", "cache_"  # How the names of their other inputs and outputs begin.


def search(network: Network, inputs: Arrays, plan: Search, special: SpecialIds) -> Candidates:
    """Run the search on `pad_regions`'s arrays, with any prompt's."""
    function, count, limits, option = plan
    steps, images = Steps(network, inputs, special), np.int32(len(inputs["features"]))
    return function(steps, np.arange(images).repeat(count), images, count, limits, option, special)


class Steps:
    """The step function of one search. It leaves out the images whose captions have all ended.

    The search's state is the index of each row in the caches, so reordering beams and dropping
    finished ones take one copy of the caches between them.
    """

    def __init__(self, network: Network, inputs: Mapping[str, Any], special: SpecialIds) -> None:
        self._network, self._special, self._images = network, special, len(inputs["features"])
        features = inputs["features"].astype(np.float32)
        encoded, specs = network(ENCODE, **{**inputs, "features": features}), network.inputs(STEP)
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
