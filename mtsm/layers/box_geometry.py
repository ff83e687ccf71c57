"""Emb(δ) of the MTSM paper's Equation 1."""

from typing import Any

import keras
import numpy as np
from keras import ops

from mtsm.layers.base import Tensor

GEOMETRY_WIDTH = 64

_MIN_OFFSET = 1e-3
_MIN_SIDE = 1e-6  # Only so that a box with no area stays finite.
_FREQUENCIES = (100 * 1000 ** (-np.arange(8) / 8)).astype("float32")


@keras.saving.register_keras_serializable(package="mtsm")
class BoxGeometry(keras.layers.Layer):
    """Emb(δ): how each box lies relative to each other one.

    It takes `[x0, y0, x1, y1]` boxes (images, regions, 4) and returns (images, regions, regions,
    64): the sines, then the cosines, of δ's four parts at eight frequencies. It has no weights,
    and computes in float32 under any policy.

    Example:

    ```python
    boxes = np.array([[[0, 0, 1, 1], [0.2, 0.2, 0.5, 0.9]]])
    tuple(mtsm.layers.BoxGeometry()(boxes).shape)  # (1, 2, 2, 64)
    ```
    """

    def __init__(self, **kwargs: Any) -> None:
        # The angles run into the hundreds, where 16 bits cannot tell one period from the next.
        super().__init__(**kwargs | {"dtype": "float32"})
        self.input_spec = keras.InputSpec(ndim=3, axes={-1: 4})

    def call(self, boxes: Tensor, mask: Tensor | None = None) -> Tensor:
        return embed_geometry(boxes, mask)

    def compute_mask(self, boxes: Tensor, previous_mask: Tensor | None) -> None:
        """A mask of regions does not fit pairs. The attention masks those itself."""

    def compute_output_shape(self, boxes_shape: Any) -> Any:
        images, regions, _ = boxes_shape
        return images, regions, regions, GEOMETRY_WIDTH


def embed_geometry(boxes: Tensor, mask: Tensor | None = None) -> Tensor:
    """Return Emb(δ) in float32."""
    if len(boxes.shape) != 3 or boxes.shape[-1] != 4:
        raise ValueError(f"Boxes are (images, regions, 4), and these are {tuple(boxes.shape)}.")
    boxes = ops.cast(boxes, "float32")
    if mask is not None:  # Padding may hold anything, and a NaN would outlast the mask.
        boxes = ops.where(ops.expand_dims(ops.cast(mask, "bool"), -1), boxes, 0.0)
    centres = (boxes[..., :2] + boxes[..., 2:]) / 2
    sides = ops.maximum(boxes[..., 2:] - boxes[..., :2], _MIN_SIDE)
    own_sides = ops.expand_dims(sides, 2)
    offsets = ops.abs(ops.expand_dims(centres, 2) - ops.expand_dims(centres, 1)) / own_sides
    ratios = own_sides / ops.expand_dims(sides, 1)
    delta = ops.log10(ops.concatenate([ops.maximum(offsets, _MIN_OFFSET), ratios], axis=-1))
    images, regions, _ = ops.shape(boxes)
    angles = ops.expand_dims(delta, -1) * _FREQUENCIES  # (images, regions, regions, 4, 8)
    angles = ops.reshape(angles, (images, regions, regions, GEOMETRY_WIDTH // 2))
    return ops.concatenate([ops.sin(angles), ops.cos(angles)], axis=-1)
