"""The search is written once, over `xp`: TensorFlow in a graph, and NumPy beside LiteRT."""

from typing import Any, TypeAlias

import numpy as np

from mtsm.decoding import numpy_ops

Array: TypeAlias = Any  # A TensorFlow tensor, or a NumPy array or scalar.

BLOCK = 128


def namespace_of(x: Array) -> Any:
    """Return the module whose functions take `x`. For NumPy, TensorFlow is not imported."""
    if isinstance(x, np.ndarray | np.generic):
        return numpy_ops
    import tensorflow as tf

    return tf


def in_blocks(x: Array, padding: float) -> Array:
    """Return (rows, vocabulary) as (rows, blocks, `BLOCK`)."""
    xp = namespace_of(x)
    rows, size = xp.unstack(xp.shape(x))
    padded = xp.pad(x, [[0, 0], [0, -size % BLOCK]], constant_values=padding)
    return xp.reshape(padded, (rows, -1, BLOCK))
