"""SigLIP 2's text tower, which embeds a caption where its image tower embeds a picture."""

import functools
import logging
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tokenizers

from mtsm.layers.base import Tensor
from mtsm.utils.files import printable
from mtsm.utils.iteration import chunked
from mtsm.utils.pretrained import Pretrained
from mtsm.vision.backbones.siglip import load_blocks, tanh_gelu, tower_config
from mtsm.vision.backbones.vit import VitBlock, after_norm, dense_layer, run_blocks, standardize

MAX_CHARACTERS = 10_000  # Of a text. Each 64 tokens take a pass.

_BATCH_SIZE = 16
_TABLE = "text_model.embeddings.token_embedding.weight"

logger = logging.getLogger(__name__)


class TextTower(keras.layers.Layer):
    """As a layer it takes embedded tokens (texts, `length`, width), and returns (texts, width).

    The table of tokens is most of the checkpoint, so only the rows that a text needs are read.
    """

    def __init__(self, pretrained: Pretrained, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._tokenizer = tokenizers.Tokenizer.from_file(str(pretrained.fetch("tokenizer.json")))
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = True  # "<eos>" in a user's text is text.
        self._pad, self._end = map(self._tokenizer.token_to_id, ["<pad>", "<eos>"])
        self._files, config = pretrained, tower_config(pretrained, "text_config")
        self._positions = pretrained["text_model.embeddings.position_embedding.weight"]
        self.length, width = self._positions.shape
        sizes = width, config["num_attention_heads"], config["intermediate_size"], tanh_gelu
        self.blocks = [
            VitBlock(*sizes, dtype=self.dtype_policy) for _ in range(config["num_hidden_layers"])
        ]
        load_blocks(self.blocks, pretrained, "text_model")
        head = after_norm(pretrained, "text_model.final_layer_norm", "text_model.head")
        self.head = dense_layer(width, len(head[1]), self.dtype_policy)
        self.head.set_weights(head)
        self._has_warned, self.built = False, True

    def call(self, tokens: Tensor) -> Tensor:
        # It was trained without a mask, and is read at the last position, padding or not.
        return self.head(standardize(run_blocks(self.blocks, tokens)[:, -1]))

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """Return each text's embedding. A long text's is the mean of its parts' directions."""
        parts = list(map(self.windows, texts))
        batches = chunked((window for windows in parts for window in windows), _BATCH_SIZE)
        each = np.concatenate([self._graph(self._look_up(batch)) for batch in batches])
        each /= np.linalg.norm(each, axis=1, keepdims=True)
        ends = np.cumsum(list(map(len, parts)))
        return np.stack([own.mean(axis=0) for own in np.split(each, ends[:-1])])

    def windows(self, text: str) -> list[np.ndarray]:
        """Return the text's token ids, in lower case as in training, in parts that fit."""
        plain = " ".join(printable(text).lower().split())
        ids = self._tokenizer.encode(plain, add_special_tokens=False).ids
        count = max(-(-len(ids) // (self.length - 1)), 1)
        if count > 1 and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "A caption of over %d tokens is matched in parts, whose mean hides more of a "
                "mistake. The first is %.60r.",
                *(self.length - 1, text),
            )
        parts = ([*part, self._end] for part in np.array_split(np.array(ids, int), count))
        return [np.array(part + [self._pad] * (self.length - len(part))) for part in parts]

    def _look_up(self, windows: list[np.ndarray]) -> np.ndarray:
        distinct, places = np.unique(windows, return_inverse=True)
        rows = self._files.rows(_TABLE, distinct.tolist())
        return rows[places.reshape(len(windows), -1)] + self._positions

    @functools.cached_property
    def _graph(self) -> Any:
        signature = tf.TensorSpec((None, *self._positions.shape))
        return tf.function(self.call, autograph=False).get_concrete_function(signature)
