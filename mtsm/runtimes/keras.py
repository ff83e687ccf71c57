"""A model and its extractor, run by Keras."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from mtsm.decoding.stepping import Candidates
from mtsm.models.generation import GenerativeModel
from mtsm.runtimes.local import LocalRuntime
from mtsm.runtimes.runtime import Attention, Generated, Request
from mtsm.settings.groups import DecodeSettings, FeatureSettings
from mtsm.text.prefixes import spell
from mtsm.utils.garbage import garbage_collection_paused
from mtsm.vision.regions import Regions, pad_regions

_REGIONS_AT_ONCE = 32
_MAX_EAGER_IMAGES = 3  # For more images, tracing the graphs saves more time than it takes.


class KerasRuntime(LocalRuntime):
    """Follows the model's settings and weights. Without an extractor it takes regions alone."""

    def __init__(self, model: GenerativeModel, extractor: Any = None) -> None:
        self.model, self.extractor, self.vocabulary = model, extractor, model.vocabulary
        if extractor is None:
            self.batch_size = _REGIONS_AT_ONCE

    @property
    def decoding(self) -> DecodeSettings:  # type: ignore[override]
        return self.model.decoding

    @property
    def features(self) -> FeatureSettings:  # type: ignore[override]
        return self.extractor.settings

    def keras_networks(self) -> tuple[Any, Any]:
        return self.model, self.extractor

    def prepare(self, request: Request) -> None:
        self.model.prepare_generation()
        self.model.prompt_inputs(request.decoding)
        super().prepare(request)

    def generate(self, images: Sequence[Any], request: Request) -> list[Generated]:
        # In 16 bits, a graph's fused ops would round differently.
        is_brief = self.total_images <= _MAX_EAGER_IMAGES and self.features.precision == "float32"
        # A prompt may ask for hundreds of tokens, which are slow without a graph.
        is_eager = is_brief and request.decoding.prompt is None
        with _eagerly() if is_eager else contextlib.nullcontext():
            return super().generate(images, request)

    def images_at_once(self) -> int:
        return self.batch_size if tf.config.get_visible_devices("GPU") else super().images_at_once()

    def extract(self, images: list[np.ndarray]) -> list[Regions]:
        return self.extractor.extract(images)

    def search(self, inputs: dict[str, Any], request: Request) -> Candidates:
        return self.model.generate(inputs, prefix=request.prefixes or None, **request.changes)

    def attention(self, found: Sequence[Generated], request: Request) -> Sequence[Attention | None]:
        rows, special = [one.hypotheses[0].token_ids for one in found], self.vocabulary.special_ids
        # A token is chosen at the position before its own.
        longest = max(sum(token != special.pad for token in row) for row in rows) - 1
        previous = np.array([[[special.start, *row][: max(longest, 1)]] for row in rows], np.int32)
        inputs = pad_regions([one.regions for one in found]) | self.model.prompt_inputs(
            request.decoding
        )
        if (weights := self.model.attention_weights(inputs | {"token_ids": previous})) is None:
            return super().attention(found, request)
        typed = zip(rows, request.prefixes or [""] * len(rows), strict=True)
        spelt = (tuple(spell(row, prefix, self.vocabulary)) for row, prefix in typed)
        return [
            Attention(words, own[0, : len(words), : len(one.regions)])
            for words, own, one in zip(spelt, np.asarray(weights), found, strict=True)
        ]


@contextlib.contextmanager
def _eagerly() -> Iterator[None]:
    was_eager = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        with garbage_collection_paused():
            yield
    finally:
        tf.config.run_functions_eagerly(was_eager)
