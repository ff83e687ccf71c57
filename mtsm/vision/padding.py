"""Padding images to a few shapes, without changing what a network makes of them.

cuDNN tunes each convolution anew for every shape of input, which takes seconds.
"""

from typing import NamedTuple, Self

from keras import ops

from mtsm.layers.base import Tensor

_STEPS = 4  # From 800 to 1333 pixels they fall on 7:6, 4:3, 3:2 and 5:3.
_STRIDE = 32


def padded_sides(size: int, max_size: int) -> list[int]:
    """Return the lengths that a side of the detector's input is padded to, in rising order."""
    sides = (size + (max_size - size) * step // _STEPS for step in range(_STEPS + 1))
    return sorted({-(-side // _STRIDE) * _STRIDE for side in sides})


def round_up(count: Tensor, choices: list[int]) -> Tensor:
    """Return the least of the rising `choices` that holds `count`, or else `count` itself."""
    index = ops.sum(ops.cast(ops.less(choices, count), "int32"))
    return ops.maximum(ops.take([*choices, 0], index), count)


class Extent(NamedTuple):
    """How many rows and columns of each padded image or feature map are real: each (images,)."""

    rows: Tensor
    columns: Tensor

    @classmethod
    def of(cls, x: Tensor) -> Self:
        """Return the extent of images that have no padding."""
        images, rows, columns, _ = ops.shape(x)
        return cls(*(ops.full((images,), side, "int32") for side in (rows, columns)))

    def strided(self, stride: int) -> Self:
        """Return the extent after a convolution or a pooling with this stride."""
        return type(self)(*((side + stride - 1) // stride for side in self))

    def mask(self, x: Tensor) -> Tensor:
        """Return which cells of (images, rows, columns, channels) are real, without channels."""
        _, rows, columns, _ = ops.shape(x)
        is_row = ops.arange(rows) < self.rows[:, None]
        is_column = ops.arange(columns) < self.columns[:, None]
        return ops.logical_and(ops.expand_dims(is_row, 2), ops.expand_dims(is_column, 1))


def zero_padding(x: Tensor, extent: Extent | None) -> Tensor:
    """Zero the padding, so that a kernel finds there what it would find past an image's edge."""
    return x if extent is None else x * ops.expand_dims(ops.cast(extent.mask(x), x.dtype), -1)
