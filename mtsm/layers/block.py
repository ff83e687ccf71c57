"""What encoder and decoder blocks have in common."""

from typing import Any, Self

import keras

from mtsm.layers.base import Tensor, dense
from mtsm.layers.residual import Residual


class Block(keras.layers.Layer):
    """A mixer first and a position-wise feed-forward layer last, each in a residual connection.

    Args:
        mixer: The layer that lets positions see each other. Its `width` is the block's.
        inner_width: Of the feed-forward layer.
        dropout: On each sub-layer's output.
        norm_first: Normalise before each sub-layer, instead of after each sum.
    """

    def __init__(
        self,
        mixer: keras.layers.Layer,
        inner_width: int,
        dropout: float = 0.0,
        norm_first: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.mixer = mixer
        self.inner_width, self.dropout, self.norm_first = inner_width, dropout, norm_first
        self.mixer_residual = self.new_residual()
        self.inner = dense(mixer.width, inner_width, self.dtype_policy, activation="relu")
        self.outer = dense(inner_width, mixer.width, self.dtype_policy)
        self.feed_forward_residual = self.new_residual()
        self.built = True

    def new_residual(self) -> Residual:
        """Return the connection for one more sub-layer."""
        return Residual(self.mixer.width, self.dropout, self.norm_first, dtype=self.dtype_policy)

    def feed_forward(self, x: Tensor, training: bool) -> Tensor:
        """Apply the last sub-layer."""
        update = self.outer(self.inner(self.feed_forward_residual.prepare(x)))
        return self.feed_forward_residual(x, update, training=training)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "mixer": keras.layers.serialize(self.mixer),
            "inner_width": self.inner_width,
            "dropout": self.dropout,
            "norm_first": self.norm_first,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config | {"mixer": keras.layers.deserialize(config["mixer"])})
