"""Keeping padding out of the dense layers."""

import contextlib
import contextvars
from collections.abc import Iterator

from keras import ops

from mtsm.layers.base import Tensor

_KEEPS_PADDING = contextvars.ContextVar("keeps_padding", default=False)


class Packing:
    """Converts between a padded batch and packed rows, which hold only its real positions.

    The layers work on packed rows (tokens, width), and unpack for attention only.

    Args:
        mask: (batch, positions), true at real positions.

    Example:

    ```python
    packing = mtsm.Packing(np.array([[True, True], [True, False]]))
    tuple(packing.pack(np.ones((2, 2, 8))).shape)  # (3, 8)
    ```
    """

    def __init__(self, mask: Tensor) -> None:
        self.mask = ops.cast(mask, "bool")
        self.batch, self.length = ops.shape(self.mask)
        self._keeps_padding = _KEEPS_PADDING.get()
        if self._keeps_padding:
            self.indices = ops.arange(self.batch * self.length, dtype="int32")
        else:
            self.indices = ops.cast(ops.nonzero(ops.reshape(self.mask, (-1,)))[0], "int32")

    @property
    def positions(self) -> Tensor:
        """Each packed row's position in its sequence."""
        return self.indices % self.length

    def pack(self, x: Tensor) -> Tensor:
        """Gather (batch, positions, ...) into (tokens, ...)."""
        rows = ops.reshape(x, (-1, *x.shape[2:]))
        return rows if self._keeps_padding else ops.take(rows, self.indices, axis=0)

    def unpack(self, x: Tensor) -> Tensor:
        """Scatter (tokens, width) into (batch, positions, width), with zeros as padding."""
        width = x.shape[-1]
        if self._keeps_padding:
            rows = x * ops.reshape(ops.cast(self.mask, x.dtype), (-1, 1))
        else:
            rows = ops.scatter(self.indices[:, None], x, (self.batch * self.length, width))
        return ops.reshape(rows, (self.batch, self.length, width))


@contextlib.contextmanager
def padding_kept() -> Iterator[None]:
    """Let packed rows hold the padding too, so that no shape depends on a mask's values.

    LiteRT plans its memory from shapes alone. The padding must be finite.
    """
    token = _KEEPS_PADDING.set(True)
    try:
        yield
    finally:
        _KEEPS_PADDING.reset(token)
