"""From a SavedModel to a `.tflite` file. Only the process that converts imports TensorFlow."""

import re
import shutil
from pathlib import Path
from typing import Any

from mtsm.errors import ConversionError
from mtsm.runtimes.litert.manifest import DECODER, EXTRACTOR, Manifest
from mtsm.runtimes.litert.network import checksum
from mtsm.utils.processes import in_own_process
from mtsm.utils.stderr import stderr_silenced

_BRIEF_BYTES = 50e6  # Less is converted before a new process would have imported TensorFlow.


def convert_saved(saved_model: Path, out: Path, int8: bool) -> None:
    """Write the file, in which the signatures share their weights.

    In int8, each matrix has a scale for each output. Activations stay in float32 between the
    layers, and each row is quantised as it goes into a product, so no calibration data is needed.
    """
    if sum(path.stat().st_size for path in saved_model.rglob("*")) < _BRIEF_BYTES:
        return _convert(saved_model, out, int8)
    # The converter holds the weights several times over, and ignores Ctrl-C.
    return in_own_process("The conversion", _convert, saved_model, out, int8)


def finish_folder(folder: Path, description: dict[str, Any], int8: bool) -> None:
    """Make a LiteRT folder of what `stage_folder` wrote and returned, a network at a time."""
    for path in folder / DECODER, folder / EXTRACTOR:
        convert_saved(path.with_suffix(""), path, int8)
        shutil.rmtree(path.with_suffix(""))
    features = description["features"].model_copy(
        update={"precision": "int8" if int8 else "float32"}
    )
    checksums = {path.name: checksum(path) for path in sorted(folder.iterdir())}
    Manifest(**description | {"features": features}, checksums=checksums).write(folder)


def _convert(saved_model: Path, out: Path, int8: bool) -> None:
    with stderr_silenced():
        import tensorflow as tf

        converter = tf.lite.TFLiteConverter.from_saved_model(str(saved_model))
        converter.optimizations = [tf.lite.Optimize.DEFAULT] * int8
        try:
            model = converter.convert()
        except Exception as error:  # The converter's own type is not public.
            raise ConversionError(_reason(str(error))) from None
    out.write_bytes(model)


def _reason(message: str) -> str:
    """The converter's message holds the whole graph."""
    ops = sorted(set(re.findall(r"'tf\.(\w+)' op is neither", message)))
    cause = f"it has no built-in op for this use of {', '.join(ops)}" if ops else message[:500]
    return f"The model cannot be converted for LiteRT: {cause}. Use TensorFlow, in floating point."
