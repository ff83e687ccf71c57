"""Writing traced functions as a SavedModel."""

import os
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from mtsm.utils.files import PathLike


def save_signatures(signatures: Mapping[str, Any], folder: PathLike) -> None:
    """Save concrete functions, with one copy of each variable that they use."""
    # Only the variables are tracked: with the layers, Keras would store them a second time.
    root = tf.Module()
    used = (variable for function in signatures.values() for variable in function.variables)
    root.weights = list({id(variable): variable for variable in used}.values())
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(root, os.fspath(folder), dict(signatures), options)
