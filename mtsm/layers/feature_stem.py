"""The encoder's first step."""

from typing import Any

import keras

from mtsm.layers.base import Tensor, dense, layer_norm


@keras.saving.register_keras_serializable(package="mtsm")
class FeatureStem(keras.layers.Layer):
    """Projects region features to the model's width: the MTSM paper's matrix W.

    Args:
        feature_width: Of the features.
        width: Of the model.
        normalize: Whether layer normalisation comes first.
        dropout: On the features, before the projection.

    Example:

    ```python
    FeatureStem(2048, 512)(np.ones((3, 2048))).shape  # (3, 512)
    ```
    """

    def __init__(
        self,
        feature_width: int,
        width: int,
        normalize: bool = False,
        dropout: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.feature_width, self.width = feature_width, width
        self.norm = layer_norm(feature_width, self.dtype_policy) if normalize else None
        self.dropout = keras.layers.Dropout(dropout, dtype=self.dtype_policy)
        self.projection = dense(feature_width, width, self.dtype_policy)
        self.built = True

    def call(self, features: Tensor, training: bool = False) -> Tensor:
        if self.norm is not None:
            features = self.norm(features)
        return self.projection(self.dropout(features, training=training))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "feature_width": self.feature_width,
            "width": self.width,
            "normalize": self.norm is not None,
            "dropout": self.dropout.rate,
        }
