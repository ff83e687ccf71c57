"""LiteRT folders that ship without their weights, which NumPy fills in from the checkpoints.

That takes seconds and no TensorFlow, where a conversion takes a minute. A blank is a zip file of a
converted folder with zeros for its weights, and `SLOTS`, which says where they go.
`scripts/make_blanks.py` makes them.
"""

import contextlib
import json
import shutil
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mtsm.models.decoders.llama_checkpoint import INT8_MAX
from mtsm.runtimes.litert.network import seal
from mtsm.settings.seams import LITERT_MANIFEST
from mtsm.utils.pretrained import NamedWeights
from mtsm.utils.progress import progress_bar

BLANKS = Path(__file__).with_name("blank")
SLOTS = "slots.json"

_LEAST_RANGE = 1e-6  # The converter's, for a row of zeros.


class MisfitError(Exception):
    """The weights are not those that the blank has room for."""


class Slot(NamedTuple):
    """A weight's place in a network's file.

    Attributes:
        shape: The weight's, before any transposition.
        start: Of its values, in bytes.
        scales: Where its int8 scales start, for each use of it. Without any, it is in float32.
        by_row: Whether each row has a scale of its own.
    """

    file: str
    shape: list[int]
    is_transposed: bool
    start: int
    scales: list[int]
    by_row: bool

    def pieces(self, weight: np.ndarray) -> list[tuple[int, np.ndarray]]:
        """Return the arrays to write, each after its place."""
        if list(weight.shape) != self.shape:
            raise MisfitError
        values = np.asarray(weight.T if self.is_transposed else weight, np.float32)
        if not self.scales:
            return [(self.start, values)]
        largest = np.abs(values).max(axis=1 if self.by_row else None, keepdims=True)
        scales = np.maximum(largest, _LEAST_RANGE) / INT8_MAX
        counts = np.rint(steps := values / scales, out=steps).astype(np.int8)
        return [(self.start, counts), *((start, scales) for start in self.scales)]


def fill(blank: Path, weights: NamedWeights, files: Mapping[str, Path], folder: Path) -> None:
    """Write a LiteRT folder with these weights, and with copies of any other files."""
    with zipfile.ZipFile(blank) as archive:
        slots, manifest = (json.loads(archive.read(name)) for name in (SLOTS, LITERT_MANIFEST))
        networks = [name for name in archive.namelist() if name.endswith(".tflite")]
        archive.extractall(folder, networks)
    for name, source in files.items():
        shutil.copyfile(source, folder / name)
    with contextlib.ExitStack() as stack:
        opened = {name: stack.enter_context((folder / name).open("r+b")) for name in networks}
        bar = stack.enter_context(progress_bar(len(slots), "Rounding to int8", "weight"))
        for name, weight in weights:
            bar.update(name in slots)
            for slot in map(Slot._make, slots.pop(name, ())):
                for start, values in slot.pieces(weight):
                    opened[slot.file].seek(start)
                    opened[slot.file].write(values.tobytes())
    if slots:
        raise MisfitError
    seal(folder, manifest)
