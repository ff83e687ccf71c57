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
    """Embeds how each box lies relative to each other one.

    It takes `[x0, y0, x1, y1]` boxes (images, regions, 4) and returns (images, regions, regions,
    64): the sines, then the cosines, of δ's four parts at eight frequencies.

    Example:

    ```python
    BoxGeometry()(np.array([[[0, 0, 1, 1], [0.2, 0.2, 0.5, 0.9]]])).shape  # (1, 2, 2, 64)
    ```
    """

    def __init__(self, **kwargs: Any) -> None:
        # The angles run into the hundreds, where 16 bits cannot tell one period from the next.
        super().__init__(**kwargs | {"dtype": "float32"})

    def call(self, boxes: Tensor) -> Tensor:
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
