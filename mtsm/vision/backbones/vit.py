"""What the vision transformers share. Normalisation gains are folded into the next kernel."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from mtsm.layers.base import Tensor, dense
from mtsm.layers.heads import attend
from mtsm.utils.pretrained import NamedWeights
from mtsm.vision.backbones.backbone import Backbone
from mtsm.vision.backbones.vit_weights import EPSILON, balanced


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
        self.attention_gain = self.feed_forward_gain = None  # See `balance_for_int8`.
        self.built = True

    def call(self, x: Tensor, length: Tensor) -> Tensor:
        """`x` holds `length` rows for each image."""
        return self.feed_forward(self.self_attention(x, length))

    def self_attention(self, x: Tensor, length: Tensor, bias: Tensor | None = None) -> Tensor:
        """Return the rows after the block's first half."""
        parts = self.query_key_value(standardize(x, self.attention_gain))
        mixed = self.attend(ops.reshape(parts, (-1, length, 3 * self.width)), bias)
        return x + ops.cast(self.combine(ops.reshape(mixed, (-1, self.width))), "float32")

    def feed_forward(self, x: Tensor) -> Tensor:
        """Return them after its second."""
        inner = self.inner(standardize(x, self.feed_forward_gain))
        return x + ops.cast(self.outer(inner), "float32")

    def attend(self, parts: Tensor, bias: Tensor | None) -> Tensor:
        """Take the queries, keys and values side by side, and return (images, length, width)."""
        shape = -1, ops.shape(parts)[1], 3, self.num_heads, self.width // self.num_heads
        query, key, value = ops.unstack(
            ops.transpose(ops.reshape(parts, shape), (2, 0, 3, 1, 4)), 3
        )
        return attend(query, key, value, bias)


class VitBackbone(Backbone):
    """A vision transformer that can be cut in two, so that its top blocks can be trained.

    A subclass writes `embed` and `finish`. Its tokens are `class_tokens`, then the patches.
    """

    blocks: list[VitBlock]
    gain: keras.Variable  # Of the last normalisation, like `bias`.
    bias: keras.Variable
    class_tokens = 0

    def embed(self, pixels: Tensor) -> Tensor:
        """Return what the first block takes: (images, tokens, width), in float32."""
        raise NotImplementedError

    def finish(self, tokens: Tensor) -> Tensor:
        """Return each whole image's feature, from the normalised tokens."""
        raise NotImplementedError

    def call(self, pixels: Tensor) -> Tensor:
        return self.trainable_blocks(self.frozen_blocks(pixels, 0), 0)

    def frozen_blocks(self, pixels: Tensor, top: int) -> Tensor:
        """Return the tokens that go into the `top` blocks."""
        return run_blocks(self.blocks[: len(self.blocks) - top], self.embed(pixels))

    def trainable_blocks(self, tokens: Tensor, top: int) -> Tensor:
        """Run the `top` blocks and the last normalisation."""
        x = run_blocks(self.blocks[len(self.blocks) - top :], tokens)
        return standardize(x, self.gain) + self.bias

    def trainable_block_weights(self, top: int) -> list[keras.Variable]:
        """Return the weights that `trainable_blocks` uses."""
        blocks = self.blocks[len(self.blocks) - top :]
        return [*(weight for block in blocks for weight in block.weights), self.gain, self.bias]

    def describe(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        rows, columns = (side // self.patch_size for side in ops.shape(pixels)[1:3])
        return self.describe_tokens(self(pixels), rows, columns)

    def describe_tokens(self, tokens: Tensor, rows: Any, columns: Any) -> tuple[Tensor, Tensor]:
        """Return what `describe` does, from what `trainable_blocks` gave."""
        shape = ops.shape(tokens)[0], rows, columns, self.width
        return self.finish(tokens), ops.reshape(tokens[:, self.class_tokens :], shape)


def run_blocks(blocks: Sequence[VitBlock], tokens: Tensor) -> Tensor:
    """Pass (images, tokens, width) through the blocks."""
    images, length, width = ops.shape(tokens)
    # Rows alone, because only a matrix product of rank 2 is fused with its bias.
    x = ops.reshape(tokens, (-1, width))
    for block in blocks:
        x = block(x, length=length)
    return ops.reshape(x, (images, length, width))


def standardize(x: Tensor, gain: Tensor | None = None) -> Tensor:
    """Return layer normalisation without its bias."""
    x = x - ops.mean(x, axis=-1, keepdims=True)
    scale = ops.rsqrt(ops.mean(ops.square(x), axis=-1, keepdims=True) + EPSILON)
    return (x if gain is None else x * gain) * scale  # LiteRT would fold a last gain into a kernel.


def balance_for_int8(network: keras.Layer) -> None:
    """Give any `VitBlock`s among its `blocks` their `balanced` weights, which no run can store."""
    for block in (x for x in getattr(network, "blocks", ()) if isinstance(x, VitBlock)):
        layers = {"attention_gain": block.query_key_value, "feed_forward_gain": block.inner}
        for name, layer in layers.items():
            gain, kernel = balanced(layer.kernel.numpy())
            layer.kernel.assign(kernel)
            setattr(block, name, gain)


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


def set_named_weights(network: keras.Layer, weights: NamedWeights) -> None:
    """Assign each array to the weight at its path, such as `blocks.0.inner.kernel`."""
    for name, array in weights:
        part: Any = network
        for step in name.split("."):
            part = part[int(step)] if step.isdigit() else getattr(part, step)
        part.assign(array)
