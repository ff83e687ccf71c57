"""Keeping padding out of the dense layers."""

from keras import ops

from mtsm.layers.base import Tensor


class Packing:
    """Converts between a padded batch and packed rows, which hold only its real positions.

    The layers work on packed rows (tokens, width), and unpack for attention only.

    Args:
        mask: (batch, positions), true at real positions.

    Example:

    ```python
    packing = Packing(np.array([[True, True], [True, False]]))
    packing.pack(np.ones((2, 2, 8))).shape  # (3, 8)
    ```
    """

    def __init__(self, mask: Tensor) -> None:
        self.mask = ops.cast(mask, "bool")
        self.batch, self.length = ops.shape(self.mask)
        self.indices = ops.cast(ops.nonzero(ops.reshape(self.mask, (-1,)))[0], "int32")

    @property
    def positions(self) -> Tensor:
        """Each packed row's position in its sequence."""
        return self.indices % self.length

    def pack(self, x: Tensor) -> Tensor:
        """Gather (batch, positions, ...) into (tokens, ...)."""
        return ops.take(ops.reshape(x, (-1, *x.shape[2:])), self.indices, axis=0)

    def unpack(self, x: Tensor) -> Tensor:
        """Scatter (tokens, width) into (batch, positions, width), with zeros as padding."""
        width = x.shape[-1]
        rows = ops.scatter(self.indices[:, None], x, (self.batch * self.length, width))
        return ops.reshape(rows, (self.batch, self.length, width))
