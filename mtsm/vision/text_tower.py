"""SigLIP 2's text tower, which embeds a caption where its image tower embeds a picture."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from mtsm.layers.base import Tensor
from mtsm.utils.pretrained import Pretrained
from mtsm.vision.backbones.siglip import tanh_gelu
from mtsm.vision.backbones.vit import (
    VitBlock,
    dense_layer,
    run_blocks,
    set_named_weights,
    standardize,
)
from mtsm.vision.backbones.vit_weights import text_tower_weights, tower_config
from mtsm.vision.text_windows import POSITIONS


class TextTower(keras.layers.Layer):
    """It takes the embedded tokens of `TextWindows`, and returns (windows, width)."""

    def __init__(self, pretrained: Pretrained, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        config = tower_config(pretrained, "text_config")
        self.tokens_shape = _, width = pretrained[POSITIONS].shape
        sizes = width, config["num_attention_heads"], config["intermediate_size"], tanh_gelu
        self.blocks = [
            VitBlock(*sizes, dtype=self.dtype_policy) for _ in range(config["num_hidden_layers"])
        ]
        self.head = dense_layer(width, len(pretrained["text_model.head.bias"]), self.dtype_policy)
        set_named_weights(self, text_tower_weights(pretrained))
        self.built = True

    def call(self, tokens: Tensor) -> Tensor:
        # It was trained without a mask, and is read at the last position, padding or not.
        return self.head(standardize(run_blocks(self.blocks, tokens)[:, -1]))

    def graph(self) -> Callable[[np.ndarray], np.ndarray]:
        """Return `call`, traced once for any number of windows."""
        signature = [tf.TensorSpec((None, *self.tokens_shape))]
        return tf.function(
            lambda tokens: self.call(tokens), input_signature=signature, autograph=False
        )
