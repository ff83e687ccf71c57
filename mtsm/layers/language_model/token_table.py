"""A language model's frozen token embeddings."""

from keras import ops

from mtsm.layers.base import Tensor
from mtsm.layers.language_model.low_rank_adapter import Frozen


class TokenTable:
    """Looks up float32 rows, each times its entry of `scales` if there are any."""

    def __init__(self, rows: Frozen, scales: Frozen | None = None) -> None:
        self._rows, self._scales = rows, scales

    def __call__(self, token_ids: Tensor) -> Tensor:
        rows = ops.cast(ops.take(self._rows.variable, token_ids, axis=0), "float32")
        if self._scales is None:
            return rows
        return rows * ops.take(self._scales.variable, token_ids, axis=0)
