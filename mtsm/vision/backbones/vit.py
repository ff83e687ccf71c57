"""What the vision transformers share. Normalisation gains are folded into the next kernel."""

from typing import Any

import keras
import numpy as np
from keras import ops

from mtsm.layers.base import Tensor, dense
from mtsm.layers.heads import attend
from mtsm.utils.pretrained import Pretrained

EPSILON = 1e-6


class VitBlock(keras.layers.Layer):
    """Attention and a feed-forward layer. The sum that they add to stays in float32."""

    def __init__(
        self, width: int, num_heads: int, inner_width: int, activation: Any, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.width, self.num_heads = width, num_heads
        self.query_key_value = dense_layer(width, 3 * width, self.dtype_policy)
        self.combine = dense_layer(width, width, self.dtype_policy)
        self.inner = dense_layer(width, inner_width, self.dtype_policy, activation)
        self.outer = dense_layer(inner_width, width, self.dtype_policy)
        self.built = True

    def call(self, x: Tensor, length: Tensor) -> Tensor:
        """`x` holds `length` rows for each image."""
        shape = -1, length, 3, self.num_heads, self.width // self.num_heads
        parts = ops.reshape(self.query_key_value(standardize(x)), shape)
        mixed = self.attend(*ops.unstack(ops.transpose(parts, (2, 0, 3, 1, 4)), 3))
        x = x + ops.cast(self.combine(ops.reshape(mixed, (-1, self.width))), "float32")
        return x + ops.cast(self.outer(self.inner(standardize(x))), "float32")

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Take (images, heads, length, head width), and return (images, length, width)."""
        return attend(query, key, value)


def standardize(x: Tensor) -> Tensor:
    """Return layer normalisation without its gain and bias."""
    x = x - ops.mean(x, axis=-1, keepdims=True)
    return x * ops.rsqrt(ops.mean(ops.square(x), axis=-1, keepdims=True) + EPSILON)


def to_patches(x: Tensor, size: int) -> Tensor:
    """Cut (images, height, width, channels) into squares, and return one row for each."""
    (images, height, width, _), channels = ops.shape(x), x.shape[-1]
    x = ops.reshape(x, (images * (height // size), size, width // size, size * channels))
    return ops.reshape(ops.transpose(x, (0, 2, 1, 3)), (-1, size**2 * channels))


def dense_layer(inputs: int, units: int, dtype: Any, activation: Any = None) -> keras.Layer:
    """Return a built dense layer whose weights are yet to be set."""
    if dtype.name == "mixed_bfloat16":
        dtype = "bfloat16"  # The same result, without a cast of every kernel in every call.
    return dense(inputs, units, dtype, activation=activation, kernel_initializer="zeros")


def weight_and_bias(pretrained: Pretrained, name: str) -> list[np.ndarray]:
    """Return a PyTorch layer's two tensors."""
    return [pretrained[f"{name}.weight"], pretrained[f"{name}.bias"]]


def patch_kernel(pretrained: Pretrained, name: str) -> list[np.ndarray]:
    """Return a patch convolution as the kernel and bias of a dense layer over `to_patches`."""
    weight, bias = weight_and_bias(pretrained, name)
    return [weight.transpose(2, 3, 1, 0).reshape(-1, len(weight)), bias]


def after_norm(pretrained: Pretrained, norm: str, *names: str) -> list[np.ndarray]:
    """Return one kernel and bias for some linear layers and the layer norm before them."""
    gain, shift = weight_and_bias(pretrained, norm)
    pairs = (weight_and_bias(pretrained, name) for name in names)
    weight, bias = map(np.concatenate, zip(*pairs, strict=True))
    return [(weight * gain).T, bias + weight @ shift]
