"""From TensorFlow functions to a `.tflite` file of LiteRT's built-in ops."""

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from mtsm.runtimes.litert.converter import convert_saved
from mtsm.utils.files import no_room_as_error
from mtsm.utils.saved_models import save_signatures

Signatures = Mapping[str, Any]  # Concrete functions, by name.


def trace(function: Callable[..., Mapping[str, Any]], specs: Mapping[str, Any]) -> Any:
    """Trace a function that takes keywords and returns a dictionary, as a signature does."""
    named = {name: tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in specs.items()}
    traced = tf.function(function, autograph=False).get_concrete_function(**named)
    traced.source = function  # A graph refers to its variables weakly.
    return traced


def convert(signatures: Signatures, out: Path, *, int8: bool) -> None:
    """Write the signatures as one file."""
    with no_room_as_error("a temporary file"), tempfile.TemporaryDirectory() as folder:
        save_signatures(signatures, folder)
        convert_saved(Path(folder), out, int8)
