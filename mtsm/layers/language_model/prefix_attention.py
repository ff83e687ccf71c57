"""Grouped-query attention in which all of an image's captions share one prefix."""

from typing import NamedTuple

import numpy as np
from keras import ops

from mtsm.layers.base import Tensor


class Rotation(NamedTuple):
    """Rotary position embedding (Su et al., 2021) for some tokens: (tokens, 1, head width)."""

    cos: Tensor
    sin: Tensor

    @classmethod
    def at(cls, positions: Tensor, head_width: int, base: float, dtype: str) -> "Rotation":
        """Return the rotation of tokens at these positions (tokens)."""
        frequencies = (base ** (-np.arange(0, head_width, 2) / head_width)).astype("float32")
        angles = ops.cast(positions, "float32")[:, None, None] * frequencies
        cos, sin = ops.cos(angles), ops.sin(angles)
        halves = ops.concatenate([cos, cos], axis=-1), ops.concatenate([-sin, sin], axis=-1)
        return cls(*(ops.cast(x, dtype) for x in halves))

    def apply(self, x: Tensor) -> Tensor:
        """Rotate (tokens, heads, head width). Channel i pairs with i + head width / 2."""
        first, second = ops.split(x, 2, axis=-1)
        return x * self.cos + ops.concatenate([second, first], axis=-1) * self.sin


class KeysValues(NamedTuple):
    """Each is (batch, key-value heads, positions, head width)."""

    keys: Tensor
    values: Tensor


def attend_within(query: Tensor, own: KeysValues, bias: Tensor) -> Tensor:
    """Attend from `query` (batch, heads, positions, head width), and return the same shape."""
    logits = _grouped_product(query, ops.swapaxes(own.keys, -1, -2))
    weights = ops.softmax(ops.cast(logits, "float32") + bias)
    return _grouped_product(ops.cast(weights, query.dtype), own.values)


def attend_after_prefix(
    query: Tensor, prefix: KeysValues, prefix_bias: Tensor, own: KeysValues, own_bias: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Attend to an image's prefix and to the row's own tokens, under one softmax.

    `query` is (rows, heads, length, head width), and `prefix` has one entry an image, which is
    never copied for a row. Return the mixed values, and the weights on the prefix.
    """
    to_prefix = _shared_product(query, ops.swapaxes(prefix.keys, -1, -2))
    to_own = ops.cast(_grouped_product(query, ops.swapaxes(own.keys, -1, -2)), "float32")
    logits = [
        ops.cast(to_prefix, "float32") + prefix_bias,
        to_own if own_bias is None else to_own + own_bias,
    ]
    weights = ops.cast(ops.softmax(ops.concatenate(logits, axis=-1)), query.dtype)
    length = ops.shape(prefix.keys)[2]
    on_prefix, on_own = weights[..., :length], weights[..., length:]
    mixed = _shared_product(on_prefix, prefix.values) + _grouped_product(on_own, own.values)
    return mixed, on_prefix


def _grouped_product(x: Tensor, y: Tensor) -> Tensor:
    """Multiply (batch, heads, m, k) by (batch, groups, k, n): a matrix for each group of heads."""
    batch, heads, length, inner = ops.shape(x)
    groups = y.shape[1]
    product = ops.matmul(ops.reshape(x, (batch, groups, heads // groups * length, inner)), y)
    return ops.reshape(product, (batch, heads, length, ops.shape(y)[-1]))


def _shared_product(x: Tensor, y: Tensor) -> Tensor:
    """As `_grouped_product`, where adjacent rows of `x` also share an image's entry of `y`."""
    rows, heads, length, inner = ops.shape(x)
    images, groups, _, outer = ops.shape(y)
    each, grouped = rows // images, heads // groups * length
    x = ops.transpose(ops.reshape(x, (images, each, groups, grouped * inner)), (0, 2, 1, 3))
    product = ops.matmul(ops.reshape(x, (images, groups, each * grouped, inner)), y)
    product = ops.reshape(product, (images, groups, each, grouped * outer))
    return ops.reshape(ops.transpose(product, (0, 2, 1, 3)), (rows, heads, length, outer))
