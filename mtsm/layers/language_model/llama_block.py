"""One layer of a Llama language model, frozen, with a low-rank adapter on each matrix."""

import dataclasses
from typing import Any, NamedTuple

import keras
from keras import ops

from mtsm.layers.base import Tensor, dense
from mtsm.layers.box_geometry import GEOMETRY_WIDTH
from mtsm.layers.geometric_attention import geometric_bias
from mtsm.layers.language_model.low_rank_adapter import AdaptedMatrix, Frozen, LowRankAdapter
from mtsm.layers.language_model.prefix_attention import Rotation


@dataclasses.dataclass(frozen=True)
class LlamaSizes:
    """A Llama's shape."""

    width: int
    num_heads: int
    num_key_value_heads: int
    head_width: int
    rope_base: float
    epsilon: float


@dataclasses.dataclass(frozen=True, eq=False)
class LlamaBlockWeights:
    """A block's pretrained weights. Matrices that take the same input are joined."""

    attention_gain: Frozen
    query_key_value: Frozen
    combine: Frozen
    feed_forward_gain: Frozen
    gate_and_up: Frozen
    down: Frozen


def rms_norm(x: Tensor, gain: Tensor, epsilon: float) -> Tensor:
    """Return float32 rows divided by their root mean square, times the gain."""
    # The gain damps a few huge channels. If it came last, LiteRT would fold it into the next
    # matrix, and those channels would take up the whole range of int8.
    return x * gain * ops.rsqrt(ops.mean(ops.square(x), axis=-1, keepdims=True) + epsilon)


class BlockTensors(NamedTuple):
    """The two halves of a block, before and after attention. The residual sum stays in float32.

    The weights are plain tensors, so that one traced function can serve all the blocks.
    """

    attention_gain: Tensor
    query_key_value: AdaptedMatrix
    combine: AdaptedMatrix
    feed_forward_gain: Tensor
    gate_and_up: AdaptedMatrix
    down: AdaptedMatrix

    def before_attention(
        self, x: Tensor, rotation: Rotation, scale: Tensor, sizes: LlamaSizes
    ) -> list[Tensor]:
        """Return the scaled queries, keys and values of rows: each (tokens, heads, head width)."""
        x = rms_norm(x, self.attention_gain, sizes.epsilon)
        rotated = sizes.num_heads + sizes.num_key_value_heads
        shape = -1, rotated + sizes.num_key_value_heads, sizes.head_width
        heads = ops.reshape(self.query_key_value.project(x, scale), shape)
        query_key, value = ops.split(heads, [rotated], axis=1)
        query, key = ops.split(rotation.apply(query_key), [sizes.num_heads], axis=1)
        return [query * sizes.head_width**-0.5, key, value]

    def after_attention(self, x: Tensor, mixed: Tensor, scale: Tensor, sizes: LlamaSizes) -> Tensor:
        """Add attention's output (tokens, heads × head width) to `x`, and then SwiGLU's."""
        x = x + ops.cast(self.combine.project(mixed, scale), "float32")
        normalized = rms_norm(x, self.feed_forward_gain, sizes.epsilon)
        gate, up = ops.split(self.gate_and_up.project(normalized, scale), 2, axis=-1)
        return x + ops.cast(self.down.project(gate * ops.sigmoid(gate) * up, scale), "float32")


class LlamaBlock(keras.layers.Layer):
    """A block's adapters, which are all that it trains.

    Args:
        weights: Shared with every other model on the same checkpoint.
        sizes: The model's.
        rank: Of the adapters.
        geometric: Whether it learns the MTSM paper's θ_G among the image's tokens.
    """

    def __init__(
        self,
        weights: LlamaBlockWeights,
        sizes: LlamaSizes,
        rank: int,
        geometric: bool,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.pretrained, policy = weights, self.dtype_policy
        self.query_key_value = LowRankAdapter(weights.query_key_value, rank, dtype=policy)
        self.combine = LowRankAdapter(weights.combine, rank, dtype=policy)
        self.gate_and_up = LowRankAdapter(weights.gate_and_up, rank, dtype=policy)
        self.down = LowRankAdapter(weights.down, rank, dtype=policy)
        if geometric:  # θ_G starts at 1, which has no effect.
            start = {"kernel_initializer": "zeros", "bias_initializer": "ones"}
            self.projection = dense(GEOMETRY_WIDTH, sizes.num_heads, "float32", **start)
        self.built = True

    def tensors(self) -> BlockTensors:
        """Return its weights as they are now."""
        return BlockTensors(
            ops.convert_to_tensor(self.pretrained.attention_gain.variable),
            self.query_key_value.tensors(),
            self.combine.tensors(),
            ops.convert_to_tensor(self.pretrained.feed_forward_gain.variable),
            self.gate_and_up.tensors(),
            self.down.tensors(),
        )

    def geometric_bias(self, geometry: Tensor) -> Tensor:
        """Return log θ_G, (images, heads, regions, regions)."""
        return geometric_bias(self.projection(geometry))

    def merge(self, scale: float) -> None:
        """Merge each adapter into its matrix."""
        for adapter in self.query_key_value, self.combine, self.gate_and_up, self.down:
            adapter.merge(scale)
