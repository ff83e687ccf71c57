"""The connection around a block's sub-layer."""

from typing import Any

import keras

from mtsm.layers.base import Tensor, layer_norm


@keras.saving.register_keras_serializable(package="mtsm")
class Residual(keras.layers.Layer):
    """Dropout, the residual sum, and normalisation either before the sub-layer or after the sum.

    Example:

    ```python
    residual, x = Residual(8, dropout=0.1, norm_first=True), np.ones((3, 8))
    residual(x, keras.layers.Dense(8)(residual.prepare(x))).shape  # (3, 8)
    ```
    """

    def __init__(self, width: int, dropout: float, norm_first: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width, self.norm_first = width, norm_first
        self.norm = layer_norm(width, self.dtype_policy)
        self.dropout = keras.layers.Dropout(dropout, dtype=self.dtype_policy)
        self.built = True

    def prepare(self, x: Tensor) -> Tensor:
        """Return the sub-layer's input."""
        return self.norm(x) if self.norm_first else x

    def call(self, x: Tensor, update: Tensor, training: bool = False) -> Tensor:
        x = x + self.dropout(update, training=training)
        return x if self.norm_first else self.norm(x)
