"""What encoder and decoder blocks have in common."""

from typing import Any, Self

import keras

from mtsm.layers.base import Tensor, dense
from mtsm.layers.padded import PackedLayer
from mtsm.layers.residual import Residual


class Block(keras.layers.Layer):
    """A mixer first and a position-wise feed-forward layer last, each in a residual connection.

    Args:
        mixer: The first sub-module: attention, or fully connected. Its `width` is the block's.
        inner_width: Of the feed-forward layer.
        dropout: On each sub-layer's output.
        norm_first: Normalise before each sub-layer, instead of after each sum.
        width: Of a block whose mixer is None.
    """

    def __init__(
        self,
        mixer: keras.layers.Layer | None,
        inner_width: int,
        dropout: float = 0.0,
        norm_first: bool = False,
        width: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        if isinstance(mixer, PackedLayer):
            width = mixer.width
        elif mixer is not None:
            raise ValueError(
                "A block's mixer is a GeometricAttention, SelfAttention or FullyConnected, and not "
                f"{mixer!r}."
            )
        if width is None:
            raise ValueError("A block without a mixer needs a `width`.")
        self.mixer: Any = mixer
        self.width = width
        self.inner_width, self.dropout, self.norm_first = inner_width, dropout, norm_first
        self.mixer_residual = self.new_residual()
        self.inner = dense(width, inner_width, self.dtype_policy, activation="relu")
        self.outer = dense(inner_width, width, self.dtype_policy)
        self.feed_forward_residual = self.new_residual()
        self.built = True

    def new_residual(self) -> Residual:
        """Return the connection for one more sub-layer."""
        return Residual(self.width, self.dropout, self.norm_first, dtype=self.dtype_policy)

    def feed_forward(self, x: Tensor, training: bool) -> Tensor:
        """Apply the last sub-layer."""
        update = self.outer(self.inner(self.feed_forward_residual.prepare(x)))
        return self.feed_forward_residual(x, update, training=training)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "mixer": keras.saving.serialize_keras_object(self.mixer),
            "inner_width": self.inner_width,
            "dropout": self.dropout,
            "norm_first": self.norm_first,
            "width": self.width,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config | {"mixer": keras.saving.deserialize_keras_object(config["mixer"])})
