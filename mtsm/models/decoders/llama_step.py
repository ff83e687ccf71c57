"""One block's part of a cached step, as a function that all of a Llama's blocks share."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf
from keras import ops

from mtsm.layers.base import Tensor
from mtsm.layers.heads import join_heads
from mtsm.layers.language_model.llama_block import BlockTensors, LlamaSizes
from mtsm.layers.language_model.prefix_attention import KeysValues, Rotation, attend_after_prefix
from mtsm.layers.packing import Packing


class StepContext(NamedTuple):
    """What is the same for each block of a step."""

    is_running: Tensor  # (rows, 1)
    position: Tensor
    rotation: Rotation
    prefix_bias: Tensor
    adapter_scale: Tensor


BlockStep = Callable[
    [BlockTensors, Tensor, KeysValues, KeysValues, StepContext], tuple[Tensor, KeysValues]
]


def block_step(
    sizes: LlamaSizes,
    block: BlockTensors,
    x: Tensor,
    prefix: KeysValues,
    cached: KeysValues,
    context: StepContext,
) -> tuple[Tensor, KeysValues]:
    """Take the packed rows of the captions that go on, and return them with the new cache."""
    packing, scale = Packing(context.is_running), context.adapter_scale
    heads = ops.concatenate(block.before_attention(x, context.rotation, scale, sizes), axis=1)
    rows = packing.unpack(ops.reshape(heads, (-1, heads.shape[1] * sizes.head_width)))
    heads = ops.reshape(rows, (-1, heads.shape[1], 1, sizes.head_width))
    query, *new = ops.split(
        heads, [sizes.num_heads, sizes.num_heads + sizes.num_key_value_heads], 1
    )
    # A loop forgets the number of heads in its state.
    shape = packing.batch, sizes.num_key_value_heads, context.position, sizes.head_width
    pairs = zip((ops.reshape(one, shape) for one in cached), new, strict=True)
    own = KeysValues(*(ops.concatenate(pair, 2) for pair in pairs))
    mixed, _ = attend_after_prefix(query, prefix, context.prefix_bias, own, None)
    return block.after_attention(x, packing.pack(join_heads(mixed)), scale, sizes), own


def traced_block_step(sizes: LlamaSizes, block: BlockTensors) -> BlockStep:
    """Trace it for blocks like this one. Thirty traces would take longer than a caption does."""
    dtype, free = block.down.frozen.dtype, [None] * 4
    heads = tf.TensorSpec((None, sizes.num_key_value_heads, None, sizes.head_width), dtype)
    context = StepContext(
        tf.TensorSpec((None, 1), tf.bool),
        tf.TensorSpec((), tf.int32),
        Rotation(*[tf.TensorSpec((None, 1, sizes.head_width), dtype)] * 2),
        tf.TensorSpec((None, 1, 1, None)),
        tf.TensorSpec(()),
    )
    # Inlined, it would be optimised thirty times.
    options = {"autograph": False, "experimental_attributes": {"_noinline": True}}
    return tf.function(functools.partial(block_step, sizes), **options).get_concrete_function(
        tf.nest.map_structure(lambda x: x if x is None else tf.TensorSpec(x.shape, x.dtype), block),
        tf.TensorSpec((None, sizes.width)),
        KeysValues(heads, heads),
        KeysValues(*[tf.TensorSpec(free, dtype)] * 2),
        context,
    )
