"""A language model's frozen token embeddings."""

import numpy as np
from keras import ops

from mtsm.layers.base import Tensor
from mtsm.layers.language_model.low_rank_adapter import Frozen

_INT8_MAX = 127


class TokenTable:
    """Looks up float32 rows, each times its entry of `scales` if there are any."""

    def __init__(self, rows: Frozen, scales: Frozen | None = None) -> None:
        self._rows, self._scales = rows, scales

    def __call__(self, token_ids: Tensor) -> Tensor:
        rows = ops.cast(ops.take(self._rows.variable, token_ids, axis=0), "float32")
        if self._scales is None:
            return rows
        return rows * ops.take(self._scales.variable, token_ids, axis=0)

    def with_row_scales(self) -> "TokenTable":
        """Return the same embeddings as rows of one size, since int8 gives a table one scale."""
        rows = ops.convert_to_numpy(self(np.arange(self._rows.variable.shape[0])))
        largest = np.abs(rows).max(axis=1, keepdims=True)
        # The scales are a table too. In whole steps, int8 holds them exactly.
        step = largest.max() / _INT8_MAX
        scales = step * np.ceil(largest / step).clip(1, _INT8_MAX)
        dtype = self._rows.variable.dtype
        return TokenTable(Frozen(rows / scales, dtype), Frozen(scales, "float32"))
