"""A model and its extractor, run by Keras."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from mtsm.decoding.stepping import Candidates
from mtsm.errors import SettingsError
from mtsm.models.generation import GenerativeModel
from mtsm.runtimes.local import LocalRuntime
from mtsm.runtimes.runtime import Generated, Request
from mtsm.settings.groups import DecodeSettings
from mtsm.text.prompts import prompt_inputs
from mtsm.text.subwords import Subwords
from mtsm.utils.garbage import garbage_collection_paused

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
    def precision(self) -> str:  # type: ignore[override]
        return "float32" if self.extractor is None else super().precision

    def keras_networks(self) -> tuple[Any, Any]:
        return self.model, self.extractor

    def prepare(self, request: Request) -> None:
        self.model.prepare_generation()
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

    def prompt_inputs(self, request: Request) -> dict[str, Any]:
        inputs = self.model.prompt_inputs(request.decoding)
        if not request.prompts:
            return inputs
        if not (isinstance(self.vocabulary, Subwords) and "prompt_mask" in inputs):
            raise SettingsError("This model's decoder takes one prompt for all images.")
        return prompt_inputs(self.vocabulary, request.decoding, request.prompts)

    def search(self, inputs: dict[str, Any], request: Request) -> Candidates:
        inputs = inputs | self.prompt_inputs(request) if request.prompts else inputs
        return self.model.generate(inputs, prefix=request.prefixes or None, **request.changes)

    def attention_weights(self, inputs: dict[str, Any]) -> Any:
        return self.model.attention_weights(inputs)


@contextlib.contextmanager
def _eagerly() -> Iterator[None]:
    was_eager = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        with garbage_collection_paused():
            yield
    finally:
        tf.config.run_functions_eagerly(was_eager)
