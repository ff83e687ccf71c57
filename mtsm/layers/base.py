"""What the layers share."""

import itertools
from collections.abc import Sequence
from typing import Any, TypeAlias

import keras

from mtsm.layers.dense import Dense

Tensor: TypeAlias = Any  # A tensor of whichever backend Keras runs on.
Cache: TypeAlias = tuple[Tensor, ...]  # A mixer's decoding state, such as past keys and values.


def small_normal(*shape: int) -> keras.initializers.Initializer:
    """Return a matrix's initialiser: deviation 0.02 at width 256, and the same gain at others."""
    # In a short run, larger initial weights are never trained away, and remain as noise.
    return keras.initializers.RandomNormal(stddev=0.32 / min(shape) ** 0.5)


def dense(inputs: int, units: int, dtype: Any, **kwargs: Any) -> Dense:
    """Return a built dense layer. Every width is known up front, so no build is deferred."""
    layer = Dense(
        units, dtype=dtype, **{"kernel_initializer": small_normal(inputs, units)} | kwargs
    )
    layer.build((None, inputs))
    return layer


def hidden_layers(widths: Sequence[int], dtype: Any) -> list[Dense]:
    """Return a layer with ReLU from each width to the next."""
    # With small weights, little of the input would be left after a few of them.
    return [
        dense(inputs, units, dtype, activation="relu", kernel_initializer="he_normal")
        for inputs, units in itertools.pairwise(widths)
    ]


def layer_norm(width: int, dtype: Any, rank: int = 2) -> keras.layers.LayerNormalization:
    """Return a built layer normalisation over the last axis, with PyTorch's epsilon."""
    layer = keras.layers.LayerNormalization(epsilon=1e-5, dtype=dtype)
    layer.build((*[None] * (rank - 1), width))
    return layer
