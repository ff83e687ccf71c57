"""The search is written once, over `xp`: TensorFlow in a graph, and NumPy beside LiteRT."""

from typing import Any, TypeAlias

import numpy as np

from mtsm.decoding import numpy_ops

Array: TypeAlias = Any  # A TensorFlow tensor, or a NumPy array or scalar.


def namespace_of(x: Array) -> Any:
    """Return the module whose functions take `x`. For NumPy, TensorFlow is not imported."""
    if isinstance(x, np.ndarray | np.generic):
        return numpy_ops
    import tensorflow as tf

    return tf
