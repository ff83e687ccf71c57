"""A `.tflite` file, called with NumPy arrays."""

import collections
import contextlib
import functools
import mmap
import os
import threading
import weakref
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mtsm.errors import ExportError
from mtsm.runtimes.litert.manifest import RUN, Manifest
from mtsm.settings.seams import LITERT_MANIFEST
from mtsm.utils.cache import cache_folder
from mtsm.utils.cores import share_of_cores, stop_if_abandoned
from mtsm.utils.files import is_file, write_json
from mtsm.utils.memory import release_mapped_pages
from mtsm.utils.stderr import stderr_silenced

Arrays = dict[str, np.ndarray]


class Spec(NamedTuple):
    """An input. An axis of any size is -1."""

    shape: list[int]
    dtype: Any


class Network:
    """Runs a file's signatures. Calls that overlap each get an interpreter of their own.

    Args:
        path: It may be deleted afterwards. Each interpreter packs its own weights.
        callers: How many calls divide the cores, even while only one runs.
    """

    def __init__(self, path: Path, callers: int = 1) -> None:
        self._callers = callers
        self.has_run = threading.Event()  # Set as its first call begins to compute.
        self._file: int | bytes
        if path.is_relative_to(cache_folder()):
            self._file = os.open(path, os.O_RDONLY)
            weakref.finalize(self, os.close, self._file)
        else:  # A user may copy a new export over it, which would change a mapped file's weights.
            self._file = path.read_bytes()
        # Each interpreter's signatures, by its number of threads.
        self._idle: dict[int, list[dict[str, Any]]] = collections.defaultdict(list)

    def __call__(self, signature: str, /, **inputs: Any) -> Arrays:
        stop_if_abandoned()
        with self._runners() as runners:
            self.has_run.set()
            return runners[signature](
                **{name: np.asarray(x, order="C") for name, x in inputs.items()}
            )

    def load(self) -> None:
        """Have an interpreter ready for the next call."""
        with self._runners():
            pass

    def inputs(self, signature: str) -> dict[str, Spec]:
        """Return each input's shape and type."""
        details = self._inputs[signature].items()
        return {name: Spec(one["shape_signature"].tolist(), one["dtype"]) for name, one in details}

    @functools.cached_property
    def _inputs(self) -> dict[str, Any]:
        with self._runners() as runners:
            return {name: one.get_input_details() for name, one in runners.items()}

    @contextlib.contextmanager
    def _runners(self) -> Iterator[dict[str, Any]]:
        threads = share_of_cores(self._callers)
        try:
            runners = self._idle[threads].pop()
        except IndexError:
            for more in range(threads + 1, max(self._idle) + 1):  # A job's first image came alone.
                self._idle[more].clear()
            with contextlib.nullcontext() if self.has_run.is_set() else stderr_silenced():
                runners = _load(self._file, threads)
        yield runners
        self._idle[threads].append(runners)


def open_network(folder: Path, manifest: Manifest, name: str, callers: int = 1) -> Network:
    """Return one of a folder's networks."""
    return Network(checked_file(folder, manifest, f"{name}.tflite"), callers)


def only_network(folder: Path) -> Network | None:
    """Return the network of a folder that has at most one."""
    manifest = Manifest.read(folder)
    return open_network(folder, manifest, RUN) if manifest.checksums else None


def checked_file(folder: Path, manifest: Manifest, name: str) -> Path:
    """Return a folder's file, if it is as it was written: LiteRT would run damaged weights."""
    if not is_file(path := folder / name) or _checksum(path) != manifest.checksums.get(name):
        raise ExportError(f"{path} is missing or damaged. Copy or export it again.")
    return path


def seal(folder: Path, manifest: dict[str, Any]) -> None:
    """Write a folder's manifest, with the checksums of its files."""
    checksums = {path.name: _checksum(path) for path in sorted(folder.iterdir())}
    write_json(folder / LITERT_MANIFEST, manifest | {"checksums": checksums})


def _checksum(path: Path) -> str:
    if not path.stat().st_size:
        return ""
    # In one call, so that another thread has Python meanwhile.
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return f"{zlib.crc32(content):08x}"


def _load(file: int | bytes, threads: int) -> dict[str, Any]:
    from ai_edge_litert.interpreter import Interpreter

    source = {"model_path": f"/dev/fd/{file}"} if isinstance(file, int) else {"model_content": file}
    interpreter = Interpreter(**source, num_threads=threads)
    # Allocate while LiteRT's start-up message is silenced. A model may refuse free axes of size 1.
    with contextlib.suppress(RuntimeError):
        interpreter.allocate_tensors()
    if isinstance(file, int):
        release_mapped_pages(file)  # From now on it reads its packed copy.
    return {
        name: interpreter.get_signature_runner(name) for name in interpreter.get_signature_list()
    }
