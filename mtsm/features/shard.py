"""One file of a feature store: some images' regions, one after another, and their checksum."""

import contextlib
import functools
import json
import sys
import time
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from mtsm.utils.files import atomic_path
from mtsm.vision.regions import Regions

_DTYPES = {"features": np.float16, "boxes": np.float32, "probabilities": np.float32}


class Shard:
    """An open shard. A ValueError means that its header is damaged.

    Attributes:
        images: Each key's first row and labels.
        width: Of the features.
        written: When, in nanoseconds. Earlier releases did not say, so theirs have 0.
        source: The extractor's `source_digest`.
    """

    def __init__(self, path: Path) -> None:
        self.path, rows = path, 0
        self.images: dict[str, tuple[int, tuple[str, ...]]] = {}
        try:
            self._file = safetensors.safe_open(path, framework="numpy")
            self._metadata = self._file.metadata()
            for key, labels in json.loads(self._metadata["images"]):
                self.images[key] = rows, tuple(map(sys.intern, labels))
                rows += len(labels)
            shapes = [self._file.get_slice(name).get_shape() for name in _DTYPES]
            self.width: int = shapes[0][1]
            self.written = int(self._metadata.get("written", 0))
            self.source: str = self._metadata.get("source", "")
        except (safetensors.SafetensorError, TypeError, LookupError, RecursionError) as error:
            raise ValueError(str(error)) from None
        if shapes != [[rows, self.width], [rows, 4], [rows]]:
            raise ValueError("its arrays do not match its list of images")

    @classmethod
    def write(cls, path: Path, regions: Mapping[str, Regions], source: str = "") -> "Shard":
        """Write a new shard, and return it."""
        tensors = {
            name: np.concatenate([getattr(image, name) for image in regions.values()], dtype=dtype)
            for name, dtype in _DTYPES.items()
        }
        images = json.dumps([[key, image.labels] for key, image in regions.items()])
        metadata = {"images": images, "crc32": _checksum(images, tensors.values())}
        metadata |= {"written": str(time.time_ns()), "source": source}
        with atomic_path(path) as scratch:
            scratch.write_bytes(safetensors.numpy.save(tensors, metadata))
        return cls(path)

    @functools.cached_property
    def is_intact(self) -> bool:
        """Whether the contents match the checksum. The first use reads the whole file."""
        with contextlib.suppress(safetensors.SafetensorError, TypeError):
            tensors = [self._file.get_tensor(name) for name in _DTYPES]
            if "crc32" not in self._metadata:  # It is optional in the format.
                return all(np.isfinite(tensor).all() for tensor in tensors)
            return bool(self._metadata["crc32"] == _checksum(self._metadata["images"], tensors))
        return False

    def read(self, key: str, limit: int | None) -> Regions:
        """Return an image's first `limit` regions."""
        start, labels = self.images[key]
        rows = slice(start, start + len(labels[:limit]))
        arrays = {name: self._file.get_slice(name)[rows] for name in _DTYPES}
        return Regions(labels=list(labels[:limit]), **arrays)


def _checksum(images: str, tensors: Iterable[np.ndarray]) -> str:
    value = zlib.crc32(images.encode())
    for tensor in tensors:
        value = zlib.crc32(tensor.dtype.char.encode(), value)
        value = zlib.crc32(np.ascontiguousarray(tensor).data, value)
    return f"{value:08x}"
