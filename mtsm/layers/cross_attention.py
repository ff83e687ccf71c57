"""Attention from words to regions."""

from typing import Any, NamedTuple

import keras
from keras import ops

from mtsm.layers.base import Tensor, dense
from mtsm.layers.heads import attend, attention_weights, mask_to_bias, split_heads
from mtsm.layers.packing import Packing


class Memory(NamedTuple):
    """One decoder block's keys and values of the regions, shared by all of an image's captions."""

    keys: Tensor  # (images, heads, regions, width / heads)
    values: Tensor
    mask: Tensor  # (images, regions)


@keras.saving.register_keras_serializable(package="mtsm")
class CrossAttention(keras.layers.Layer):
    """Lets the words of all of an image's captions query one copy of its regions.

    Args:
        width: Of the words and the regions.
        num_heads: Must divide `width`.

    Example:

    ```python
    layer = CrossAttention(8, 2)
    memory = layer.project_memory(np.ones((3, 8)), Packing(np.ones((1, 3))))
    layer(np.ones((5, 8)), memory).shape  # (5, 8): one word from each of five beams
    ```
    """

    def __init__(self, width: int, num_heads: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width, self.num_heads = width, num_heads
        self.query = dense(width, width, self.dtype_policy)
        self.key_value = dense(width, 2 * width, self.dtype_policy)
        self.combine = dense(width, width, self.dtype_policy)
        self.built = True

    def project_memory(self, regions: Tensor, packing: Packing) -> Memory:
        """Project packed regions to keys and values."""
        parts = ops.split(packing.unpack(self.key_value(regions)), 2, axis=-1)
        keys, values = (split_heads(part, self.num_heads) for part in parts)
        return Memory(keys, values, packing.mask)

    def call(self, x: Tensor, memory: Memory, packing: Packing | None = None) -> Tensor:
        """`x` is packed by `packing`, or without it has equally many rows for each image."""
        query = self.query(x) if packing is None else packing.unpack(self.query(x))
        mixed = attend(self._by_image(query, memory), memory.keys, memory.values, _bias(memory))
        mixed = ops.reshape(mixed, ops.shape(query))
        return self.combine(mixed if packing is None else packing.pack(mixed))

    def attention_weights(self, x: Tensor, memory: Memory, packing: Packing) -> Tensor:
        """Return each word's weights, averaged over heads: (images, captions × length, regions)."""
        query = self._by_image(packing.unpack(self.query(x)), memory)
        return ops.mean(attention_weights(query, memory.keys, _bias(memory)), axis=1)

    def _by_image(self, query: Tensor, memory: Memory) -> Tensor:
        query = ops.reshape(query, (ops.shape(memory.mask)[0], -1, self.width))
        return split_heads(query, self.num_heads)


def _bias(memory: Memory) -> Tensor:
    return mask_to_bias(ops.expand_dims(memory.mask, (1, 2)))
