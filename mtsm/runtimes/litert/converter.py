"""From staged SavedModels to a LiteRT folder. Only a process that converts imports TensorFlow."""

import re
import shutil
import sys
from pathlib import Path

from mtsm.errors import ConversionError
from mtsm.runtimes.litert.manifest import Manifest
from mtsm.runtimes.litert.network import seal
from mtsm.utils.processes import in_own_process
from mtsm.utils.stderr import stderr_silenced

_BRIEF_BYTES = 50e6  # Less is converted before a new process would have imported TensorFlow.


def convert_folder(folder: Path, manifest: Manifest, int8: bool) -> None:
    """Turn each SavedModel in the folder into a network of its name, and write the manifest.

    In int8, each matrix has a scale for each output. Activations stay in float32 between the
    layers, and each row is quantised as it goes into a product, so no calibration data is needed.
    """
    for saved_model in sorted(filter(Path.is_dir, folder.iterdir())):
        is_brief = sum(path.stat().st_size for path in saved_model.rglob("*")) < _BRIEF_BYTES
        if is_brief and "tensorflow" in sys.modules:
            _convert(saved_model, int8)
        else:  # The converter holds the weights several times over, and ignores Ctrl-C.
            in_own_process("The conversion", _convert, saved_model, int8)
        shutil.rmtree(saved_model)
    values = manifest.model_dump(mode="json")
    if "features" in values:
        values["features"]["precision"] = "int8" if int8 else "float32"
    seal(folder, values)


def _convert(saved_model: Path, int8: bool) -> None:
    with stderr_silenced():
        import tensorflow as tf

        converter = tf.lite.TFLiteConverter.from_saved_model(str(saved_model))
        converter.optimizations = [tf.lite.Optimize.DEFAULT] if int8 else []
        try:
            model = converter.convert()
        except Exception as error:  # The converter's own type is not public.
            raise ConversionError(_reason(str(error))) from None
    saved_model.with_suffix(".tflite").write_bytes(model)


def _reason(message: str) -> str:
    """The converter's message holds the whole graph."""
    ops = sorted(set(re.findall(r"'tf\.(\w+)' op is neither", message)))
    cause = f"it has no built-in op for this use of {', '.join(ops)}" if ops else message[:500]
    return f"The model cannot be converted for LiteRT: {cause}."
