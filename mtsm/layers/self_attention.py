"""Multi-head self-attention."""

from typing import Any

import keras
from keras import ops

from mtsm.layers.base import Cache, Tensor, dense
from mtsm.layers.heads import attend, mask_to_bias, split_heads
from mtsm.layers.packing import Packing
from mtsm.layers.padded import PackedLayer


@keras.saving.register_keras_serializable(package="mtsm")
class SelfAttention(PackedLayer):
    """Multi-head self-attention without geometry, as in `fc-sa` and the decoders.

    Args:
        width: Of the features, in and out.
        num_heads: Must divide `width`.
        causal: Whether later positions are masked, as in a decoder.

    Example:

    ```python
    layer = mtsm.layers.SelfAttention(8, 2)
    tuple(layer(np.ones((1, 3, 8)), mask=np.array([[True, True, False]])).shape)  # (1, 3, 8)
    ```
    """

    def __init__(self, width: int, num_heads: int, causal: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if num_heads < 1 or width % num_heads:
            raise ValueError(f"num_heads ({num_heads}) must divide width ({width}).")
        self.width, self.num_heads, self.causal = width, num_heads, causal
        self.query_key_value = dense(width, 3 * width, self.dtype_policy)
        self.combine = dense(width, width, self.dtype_policy)
        self.built = True

    def call_packed(
        self, x: Tensor, packing: Packing, geometry: Tensor | None = None, training: bool = False
    ) -> Tensor:
        parts = ops.split(packing.unpack(self.query_key_value(x)), 3, axis=-1)
        query, key, value = (split_heads(part, self.num_heads) for part in parts)
        mixed = attend(query, key, value, self.logit_bias(packing, geometry))
        return self.combine(packing.pack(mixed))

    def logit_bias(self, packing: Packing, geometry: Tensor | None) -> Tensor:
        """Return what is added to the logits (batch, heads, queries, keys)."""
        visible = ops.expand_dims(packing.mask, (1, 2))
        if self.causal:
            positions = ops.arange(packing.length)
            visible = ops.logical_and(visible, positions[:, None] >= positions)
        return mask_to_bias(visible)

    def empty_cache(self, rows: Tensor) -> Cache:
        """Return an empty key-value cache."""
        shape = (rows, self.num_heads, 0, self.width // self.num_heads)
        return ops.zeros(shape, self.compute_dtype), ops.zeros(shape, self.compute_dtype)

    def step(self, x: Tensor, cache: Cache, running: Packing | None = None) -> tuple[Tensor, Cache]:
        """Attend from one new position, `x` (rows, width), and return the extended cache.

        With `running`, `x` holds only those of the cache's rows.
        """
        x = self.query_key_value(x)
        shape = -1, 3, self.num_heads, 1, self.width // self.num_heads
        parts = ops.reshape(x if running is None else running.unpack(x), shape)
        # A split of so few rows spends its time waking threads.
        query, key, value = (ops.take(parts, index, axis=1) for index in range(3))
        keys = ops.concatenate([cache[0], key], axis=2)
        values = ops.concatenate([cache[1], value], axis=2)
        mixed = attend(query, keys, values)
        return self.combine(mixed[:, 0] if running is None else running.pack(mixed)), (keys, values)
