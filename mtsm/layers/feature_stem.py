"""The encoder's first step."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from mtsm.layers.base import Tensor, dense, hidden_layers, layer_norm


@keras.saving.register_keras_serializable(package="mtsm")
class FeatureStem(keras.layers.Layer):
    """Projects region features to the model's width. By default it is the MTSM paper's matrix W.

    Args:
        feature_width: Of the features.
        width: Of the model.
        normalize: Whether layer normalisation comes first.
        dropout: On the features, before the projection.
        hidden_widths: Of layers with ReLU before the projection, as in the FC paper's deep stems.
        relu: Whether the projection ends in ReLU too.

    Example:

    ```python
    tuple(mtsm.layers.FeatureStem(2048, 512)(np.ones((1, 3, 2048))).shape)  # (1, 3, 512)
    ```
    """

    def __init__(
        self,
        feature_width: int,
        width: int,
        normalize: bool = False,
        dropout: float = 0.0,
        hidden_widths: Sequence[int] = (),
        relu: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.norm = layer_norm(feature_width, self.dtype_policy) if normalize else None
        self.dropout = keras.layers.Dropout(dropout, dtype=self.dtype_policy)
        widths = feature_width, *hidden_widths
        self.hidden = hidden_layers(widths, self.dtype_policy)
        self.projection = dense(
            widths[-1], width, self.dtype_policy, activation="relu" if relu else None
        )
        self.supports_masking, self.built = True, True

    def call(self, features: Tensor, training: bool = False) -> Tensor:
        if self.norm is not None:  # Keras's layer keeps to the rank that it was built for.
            rows = self.norm(ops.reshape(features, (-1, features.shape[-1])))
            features = ops.reshape(rows, ops.shape(features))
        x = self.dropout(features, training=training)
        for layer in self.hidden:
            x = layer(x)
        return self.projection(x)
