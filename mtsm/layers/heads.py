"""The arithmetic of multi-head attention, without its parameters."""

import warnings

from keras import ops

from mtsm.layers.base import Tensor


def split_heads(x: Tensor, num_heads: int) -> Tensor:
    """Reshape (batch, positions, width) to (batch, heads, positions, width / heads)."""
    batch, positions = ops.shape(x)[:2]
    x = ops.reshape(x, (batch, positions, num_heads, x.shape[-1] // num_heads))
    return ops.transpose(x, (0, 2, 1, 3))


def join_heads(x: Tensor) -> Tensor:
    """Reshape (batch, heads, positions, head width) to (batch, positions, width)."""
    batch, num_heads, positions, head_width = ops.shape(x)
    x = x if x.shape[2] == 1 else ops.transpose(x, (0, 2, 1, 3))
    return ops.reshape(x, (batch, positions, num_heads * head_width))


def attention_weights(
    query: Tensor, key: Tensor, bias: Tensor | None = None, is_scaled: bool = False
) -> Tensor:
    """Return softmax(QKᵀ/√d_k + bias) in float32: (batch, heads, queries, keys)."""
    query = query if is_scaled else query * query.shape[-1] ** -0.5
    logits = ops.cast(ops.matmul(query, ops.swapaxes(key, -1, -2)), "float32")
    with warnings.catch_warnings():
        # A single key is valid here: it is an image's only region, or a caption's first word.
        warnings.filterwarnings("ignore", "You are using a softmax over axis")
        return ops.softmax(logits if bias is None else logits + bias)


def attend(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None, is_scaled: bool = False
) -> Tensor:
    """Return those weights times V, with the heads concatenated: (batch, queries, width)."""
    weights = attention_weights(query, key, bias, is_scaled)
    return join_heads(ops.matmul(ops.cast(weights, value.dtype), value))


def mask_to_bias(mask: Tensor) -> Tensor:
    """Return what to add to the logits so that keys where `mask` is false get no weight."""
    return ops.where(mask, 0.0, -1e9)
