"""Writing traced functions as a SavedModel."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import tensorflow as tf

from mtsm.utils.files import PathLike


def save_signatures(signatures: Mapping[str, Any], folder: PathLike) -> None:
    """Save concrete functions, with one copy of each variable that they use."""
    # Only the variables are tracked: with the layers, Keras would store them a second time.
    root = tf.Module()
    root.weights = variables_of(signatures.values())
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(root, os.fspath(folder), dict(signatures), options)


def variables_of(functions: Iterable[Any]) -> list[tf.Variable]:
    """Return the variables that concrete functions use, each once, in the order of use."""
    used = (variable for function in functions for variable in function.variables)
    return list({id(variable): variable for variable in used}.values())
