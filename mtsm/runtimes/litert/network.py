"""A `.tflite` file, called with NumPy arrays."""

import collections
import contextlib
import functools
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mtsm.errors import ExportError
from mtsm.runtimes.litert.manifest import RUN, Manifest
from mtsm.utils.cores import share_of_cores
from mtsm.utils.files import is_file
from mtsm.utils.stderr import stderr_silenced

Arrays = dict[str, np.ndarray]


class Spec(NamedTuple):
    """An input. An axis of any size is -1."""

    shape: list[int]
    dtype: Any


class Network:
    """Runs a file's signatures. Calls that overlap each get an interpreter of their own."""

    def __init__(self, path: Path) -> None:
        self._model = path.read_bytes()  # One copy: each interpreter would map the file again.
        # Each interpreter's signatures, by its number of threads.
        self._idle: dict[int, list[dict[str, Any]]] = collections.defaultdict(list)
        with stderr_silenced(), self._runners() as runners:
            self._inputs = {name: one.get_input_details() for name, one in runners.items()}

    def __call__(self, signature: str, /, **inputs: Any) -> Arrays:
        with self._runners() as runners:
            return runners[signature](
                **{name: np.asarray(x, order="C") for name, x in inputs.items()}
            )

    def inputs(self, signature: str) -> dict[str, Spec]:
        """Return each input's shape and type."""
        details = self._inputs[signature].items()
        return {name: Spec(one["shape_signature"].tolist(), one["dtype"]) for name, one in details}

    @contextlib.contextmanager
    def _runners(self) -> Iterator[dict[str, Any]]:
        threads = share_of_cores()
        try:
            runners = self._idle[threads].pop()
        except IndexError:
            runners = _load(self._model, threads)
        yield runners
        self._idle[threads].append(runners)


def open_network(folder: Path, manifest: Manifest, name: str) -> Network:
    """Return one of a folder's networks."""
    return Network(checked_file(folder, manifest, f"{name}.tflite"))


def only_network(folder: Path) -> Network | None:
    """Return the network of a folder that has at most one."""
    manifest = Manifest.read(folder)
    return open_network(folder, manifest, RUN) if manifest.checksums else None


def checked_file(folder: Path, manifest: Manifest, name: str) -> Path:
    """Return a folder's file, if it is as it was written."""
    if not is_file(path := folder / name) or checksum(path) != manifest.checksums.get(name):
        raise ExportError(f"{path} is missing or damaged. Copy or export it again.")
    return path


def checksum(path: Path) -> str:
    """Return what a file is checked against before it runs: LiteRT would run damaged weights."""
    with path.open("rb") as file:
        chunks = iter(functools.partial(file.read, 2**20), b"")
        return f"{functools.reduce(lambda crc, chunk: zlib.crc32(chunk, crc), chunks, 0):08x}"


def _load(model: bytes, threads: int) -> dict[str, Any]:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_content=model, num_threads=threads)
    # Allocate while LiteRT's start-up message is silenced. A model may refuse free axes of size 1.
    with contextlib.suppress(RuntimeError):
        interpreter.allocate_tensors()
    return {
        name: interpreter.get_signature_runner(name) for name in interpreter.get_signature_list()
    }
