"""Make the LiteRT folders that the package ships without their weights.

python scripts/make_blanks.py

Run it after a change to the networks or the settings of `general` or of SigLIP 2. It converts each
folder, finds the checkpoints' weights in it by their values, and writes zeros over them.
"""

import collections
import json
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from mtsm.inference.matching import default_matcher
from mtsm.runs.folder import DEFAULT_MODEL, RunFolder
from mtsm.runs.in_int8 import attention_recipe, captioner_recipe
from mtsm.runtimes.litert.blanks import BLANKS, SLOTS, Slot
from mtsm.runtimes.litert.cache import Recipe
from mtsm.runtimes.litert.converter import convert_folder
from mtsm.settings.seams import LITERT_MANIFEST

TYPES = {schema.TensorType.FLOAT32: np.float32, schema.TensorType.INT8: np.int8}


class Constant(NamedTuple):
    """Views of a network's bytes: a tensor's values, and the scales of each use of them."""

    values: np.ndarray
    scales: list[np.ndarray]


def constants(content: np.ndarray) -> list[Constant]:
    model, found = schema.Model.GetRootAs(content.data), dict[int, Constant]()
    for graph in map(model.Subgraphs, range(model.SubgraphsLength())):
        for tensor in map(graph.Tensors, range(graph.TensorsLength())):
            buffer = model.Buffers(tensor.Buffer())
            if buffer.DataLength() and tensor.Type() in TYPES and tensor.ShapeLength():
                values = buffer.DataAsNumpy().view(TYPES[tensor.Type()])
                new = Constant(values.reshape(tensor.ShapeAsNumpy()), [])
                constant = found.setdefault(values.ctypes.data, new)
                if values.dtype == np.int8:
                    constant.scales.append(tensor.Quantization().ScaleAsNumpy())
    return list(found.values())


def holds(constant: Constant, weight: np.ndarray) -> bool:
    """Say whether it is the weight, but for rounding."""
    values = constant.values
    if not constant.scales:
        return np.allclose(values.ravel(), weight.ravel(), rtol=1e-5, atol=1e-7)
    if values.shape != weight.shape or values.ndim != 2:
        return False
    steps = constant.scales[0][:, None]
    return all(
        (abs(values[rows] * steps[rows] - weight[rows]) <= 0.51 * steps[rows]).all()
        for rows in (slice(1), slice(None))  # One row rules out nearly all.
    )


def slots_in(
    file: str, content: np.ndarray, left: list[Constant], weight: np.ndarray
) -> Iterator[Slot]:
    """Yield a weight's places among the constants that are left, and write zeros there."""
    for constant in (x for x in left if x.values.size == weight.size):
        turns = [False, True][: 1 + (weight.ndim == 2)]
        for is_transposed in (x for x in turns if holds(constant, weight.T if x else weight)):
            start, *scales = (
                x.ctypes.data - content.ctypes.data for x in (constant.values, *constant.scales)
            )
            by_row = any(len(x) > 1 for x in constant.scales)
            yield Slot(file, list(weight.shape), is_transposed, start, scales, by_row)
            for view in constant.values, *constant.scales:
                view[:] = 0
            break


def make_blank(recipe: Recipe, folder: Path, out: Path) -> None:
    """Write the blank of a converted folder."""
    contents = {path.name: np.fromfile(path, np.uint8) for path in sorted(folder.glob("*.tflite"))}
    left, slots = (
        {name: constants(x) for name, x in contents.items()},
        collections.defaultdict(list),
    )
    for name, weight in recipe.weights():
        for file, content in contents.items():
            for slot in slots_in(file, content, left[file], weight):
                slots[name].append(slot)
    manifest = json.loads((folder / LITERT_MANIFEST).read_text()) | {"checksums": {}}
    with zipfile.ZipFile(out, "w") as archive:
        texts = {SLOTS: json.dumps(slots), LITERT_MANIFEST: json.dumps(manifest)}
        for name, data in (texts | {name: x.tobytes() for name, x in contents.items()}).items():
            # With no date, the same networks give the same file.
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED, 9)
    kept = (x.values for own in left.values() for x in own if x.values.any())
    print(recipe.what, "keeps", collections.Counter(x.shape for x in kept if x.size > 100))


def shipped_recipes() -> list[Recipe]:
    runs, embedder = [RunFolder(DEFAULT_MODEL)], default_matcher("int8").embedder
    captioner = captioner_recipe(runs)
    return [captioner, attention_recipe(runs, captioner), *embedder.recipes()]


if __name__ == "__main__":
    BLANKS.mkdir(exist_ok=True)
    for stale in BLANKS.iterdir():
        stale.unlink()
    for one in shipped_recipes():
        with tempfile.TemporaryDirectory() as scratch:
            convert_folder(converted := Path(scratch, "folder"), one.stage(converted), int8=True)
            make_blank(one, converted, one.blank)
