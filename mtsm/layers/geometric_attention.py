"""The MTSM paper's geometry-aware self-attention."""

from typing import Any

import keras
from keras import ops

from mtsm.layers.base import Tensor, dense
from mtsm.layers.box_geometry import GEOMETRY_WIDTH
from mtsm.layers.packing import Packing
from mtsm.layers.self_attention import SelfAttention

MIN_WEIGHT = 1e-6


@keras.saving.register_keras_serializable(package="mtsm")
class GeometricAttention(SelfAttention):
    """Self-attention whose weights are multiplied by θ_G, a learnt function of the boxes.

    It is called with `features` (images, regions, width) and `boxes` (images, regions, 4), as
    `[x0, y0, x1, y1]`. Padding is marked by Keras's mask on either, or by `mask` (images, regions).
    It changes no real region's output, and its own output is zero. `BoxGeometry`'s output can take
    the boxes' place, so that a stack of layers computes it once.

    Args:
        width: Of the features, in and out.
        num_heads: Must divide `width`. Each head has its own θ_G.

    Example:

    ```python
    features, boxes = keras.Input((None, 64)), keras.Input((None, 4))
    x = keras.layers.Masking()(features)
    x = mtsm.layers.GeometricAttention(64, num_heads=8)(x, boxes)
    model = keras.Model([features, boxes], keras.layers.GlobalAveragePooling1D()(x))
    model.output_shape  # (None, 64)
    ```
    """

    def __init__(self, width: int, num_heads: int, **kwargs: Any) -> None:
        super().__init__(width, num_heads, **kwargs)
        # A pair whose θ_G is cut to zero gets no gradient, so all of them start well above it.
        self.projection = dense(
            GEOMETRY_WIDTH,
            num_heads,
            "float32",
            kernel_initializer=keras.initializers.RandomNormal(stddev=0.02),
            bias_initializer="ones",
        )

    def logit_bias(self, packing: Packing, geometry: Tensor | None) -> Tensor:
        if geometry is None:
            raise ValueError(
                "GeometricAttention needs the boxes: call it as layer(features, boxes)."
            )
        return super().logit_bias(packing, geometry) + self.geometric_bias(geometry)

    def geometric_bias(self, geometry: Tensor) -> Tensor:
        """Return log θ_G (Equation 1), to add to the attention logits."""
        return geometric_bias(self.projection(geometry))


def geometric_bias(projected: Tensor) -> Tensor:
    """Return log θ_G (images, heads, regions, regions) from Emb(δ) W_G, which has heads last."""
    weight = ops.relu(projected)  # (images, regions, regions, heads)
    # A logarithm added before the softmax multiplies after it, which is Equation 2.
    return ops.log(ops.maximum(ops.transpose(weight, (0, 3, 1, 2)), MIN_WEIGHT))
