"""The decoder seam: one teacher-forced pass, and one cached step."""

import functools
from typing import Any

import keras

from mtsm.decoding.stepping import StepFunction
from mtsm.layers.base import Tensor
from mtsm.layers.packing import Packing
from mtsm.models.encoder import EncodedRegions
from mtsm.models.summary import Row
from mtsm.settings.groups import DecodeSettings, ModelSettings
from mtsm.text.prompts import refuse_prompt
from mtsm.text.tokenizer import Tokenizer


class Decoder(keras.layers.Layer):
    """What a decoder implements.

    A subclass writes `call`, `empty_cache` and `step`, and goes to `mtsm.register_decoder`. A row
    is one caption or beam. Every image has equally many, and an image's rows are adjacent.

    Args:
        settings: The `model` group of settings.
        tokenizer: Its length is the number of logits.
        dropout: A layer for its inputs, at `settings.dropout`. The encoder uses the same one.

    Attributes:
        fit_batch_size: The most images in a step of `ImageCaptioner.fit`, unless it is told.
        fit_learning_rate: Its rate, unless the model has been compiled.

    Example:

    ```python
    class Unigram(mtsm.Decoder):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.logits = keras.layers.Dense(len(self.tokenizer))

        def call(self, token_ids, memory, packing, training=False):
            logits, _ = self.step(memory, token_ids[:, 0], 0, ())
            return keras.ops.take(logits, packing.indices // packing.length, axis=0)

        def empty_cache(self, rows):
            return ()

        def step(self, memory, token_ids, position, cache):
            each = keras.ops.shape(token_ids)[0] // keras.ops.shape(memory.mask)[0]
            return self.logits(keras.ops.repeat(memory.layers[-1][:, 0], each, axis=0)), cache


    mtsm.register_decoder("unigram", Unigram)
    mtsm.Captioner.from_preset("mtsm-small", vocabulary, decoder="unigram").summary()
    ```
    """

    fit_batch_size, fit_learning_rate = 32, 2e-4

    def __init__(
        self, settings: ModelSettings, tokenizer: Tokenizer, dropout: keras.Layer, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.settings, self.tokenizer, self.dropout = settings, tokenizer, dropout

    def build(self, token_ids_shape: Any = None) -> None:
        """Do nothing: the layers of a subclass build themselves in its first call."""

    def project_memory(self, regions: EncodedRegions) -> Any:
        """Return the `memory` that the other methods take: tensors, computed once an image."""
        return regions

    def call(
        self, token_ids: Tensor, memory: Any, packing: Packing, training: bool = False
    ) -> Tensor:
        """Return the next token's float32 logits after each real token: (tokens, vocabulary).

        `token_ids` is (rows, length), and `packing.pack` picks the real positions.
        """
        raise NotImplementedError

    def empty_cache(self, rows: Tensor) -> Any:
        """Return the state before the first token: nested tensors whose first axis is the row."""
        raise NotImplementedError

    def step(self, memory: Any, token_ids: Tensor, position: Tensor, cache: Any) -> tuple[Any, Any]:
        """Take one token a row, and return the logits (rows, vocabulary) and the new cache."""
        raise NotImplementedError

    def step_function(self, memory: Any) -> StepFunction:
        """Return `step` for these images. A subclass does here what a loop need not repeat."""
        return functools.partial(self.step, memory)

    def step_logits(self, token_ids: Tensor, memory: Any, packing: Packing) -> Tensor:
        """Return, from one pass, the logits that `step` gives: `call`'s, if it is causal."""
        return self(token_ids, memory=memory, packing=packing, training=False)

    def attention_weights(self, token_ids: Tensor, memory: Any) -> Tensor | None:
        """Return the attention to the regions, (rows, length, regions), if there is any."""
        return None

    def prompt_inputs(self, decoding: DecodeSettings) -> dict[str, Any]:
        """Return the arrays that tell a language model its instruction. Others refuse a prompt."""
        refuse_prompt(decoding)
        return {}

    def prepare_export(self, decoding: DecodeSettings) -> None:
        """Fix what an export never changes. It is called on the copy that is exported."""

    def merge_adapters(self, decoding: DecodeSettings) -> None:
        """Add any adapters to their matrices, in the copy that becomes a SavedModel."""

    def summary_rows(self) -> list[Row]:
        """Return its rows of `model.summary()`."""
        return [Row.of("decoder", self, (None, None, None, len(self.tokenizer)))]
