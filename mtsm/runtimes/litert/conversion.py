"""From TensorFlow functions to a `.tflite` file of LiteRT's built-in ops."""

import re
import tempfile
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from mtsm.errors import ConversionError
from mtsm.utils.files import no_room_as_error
from mtsm.utils.saved_models import save_signatures
from mtsm.utils.stderr import stderr_silenced

Signatures = Mapping[str, Any]  # Concrete functions, by name.


def trace(function: Callable[..., Mapping[str, Any]], specs: Mapping[str, Any]) -> Any:
    """Trace a function that takes keywords and returns a dictionary, as a signature does."""
    named = {name: tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in specs.items()}
    traced = tf.function(function, autograph=False).get_concrete_function(**named)
    traced.source = function  # A graph refers to its variables weakly.
    return traced


def convert(signatures: Signatures, *, int8: bool) -> bytes:
    """Return the file, in which the signatures share their weights.

    In int8, each matrix has a scale for each output. Activations stay in float32 between the
    layers, and each row is quantised as it goes into a product, so no calibration data is needed.
    """
    with no_room_as_error("a temporary file"), tempfile.TemporaryDirectory() as folder:
        save_signatures(signatures, folder)
        with stderr_silenced():
            converter = tf.lite.TFLiteConverter.from_saved_model(folder, list(signatures))
            converter.optimizations = [tf.lite.Optimize.DEFAULT] * int8
            try:
                return converter.convert()
            except Exception as error:  # The converter's own type is not public.
                raise ConversionError(_reason(str(error))) from None


def _reason(message: str) -> str:
    """The converter's message holds the whole graph."""
    ops = sorted(set(re.findall(r"'tf\.(\w+)' op is neither", message)))
    cause = f"it has no built-in op for this use of {', '.join(ops)}" if ops else message[:500]
    return f"The model cannot be converted for LiteRT: {cause}. Use TensorFlow, in floating point."
