"""What the layers share."""

from typing import Any, TypeAlias

import keras

Tensor: TypeAlias = Any  # A tensor of whichever backend Keras runs on.


def small_normal(*shape: int) -> keras.initializers.Initializer:
    """Return a matrix's initialiser: deviation 0.02 at width 256, and the same gain at others."""
    # A short run never outgrows larger values, which stay on as noise.
    return keras.initializers.RandomNormal(stddev=0.32 / min(shape) ** 0.5)


def dense(inputs: int, units: int, dtype: Any, **kwargs: Any) -> keras.layers.Dense:
    """Return a built dense layer. Every width is known beforehand, so nothing waits for data."""
    layer = keras.layers.Dense(
        units, dtype=dtype, **{"kernel_initializer": small_normal(inputs, units)} | kwargs
    )
    layer.build((None, inputs))
    return layer


def layer_norm(width: int, dtype: Any, rank: int = 2) -> keras.layers.LayerNormalization:
    """Return a built layer normalisation over the last axis, with PyTorch's epsilon."""
    layer = keras.layers.LayerNormalization(epsilon=1e-5, dtype=dtype)
    layer.build((*[None] * (rank - 1), width))
    return layer
