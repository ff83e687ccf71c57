"""WebDataset's tar shards: `KEY.jpg`, with its caption in `KEY.txt` or `KEY.json`."""

import posixpath
import tarfile
import zlib
from pathlib import Path
from typing import Any

from mtsm.datasets.json_files import parse_json
from mtsm.datasets.read_options import ReadOptions
from mtsm.datasets.reading import decode, require_size
from mtsm.datasets.sidecars import TEXT_SUFFIXES
from mtsm.errors import DatasetError
from mtsm.images.containers import tar_files
from mtsm.images.loading import IMAGE_SUFFIXES


def read(path: Path, options: ReadOptions) -> list[tuple[str, dict[str, Any]]]:
    """Return each image's name in the shard, and the values that its other files give."""
    try:
        images, values = _scan(path, options)
    except (tarfile.TarError, OSError, EOFError, zlib.error) as error:
        raise DatasetError(f"{path} is damaged, or is not a tar file ({error}).") from None
    samples = []
    for name in images:
        # `dog.jpg.txt`, `dog.txt`, or WebDataset's own key, which ends at the first dot.
        keys = name, posixpath.splitext(name)[0], _sample_key(name)
        samples.append((name, next((values[key] for key in keys if key in values), {})))
    if not any(entry for _, entry in samples):
        raise DatasetError(
            f"{path} is not a WebDataset shard: no image in it has a .txt or .json of its name. "
            "If it holds a caption file, unpack it."
        )
    return samples


def _scan(path: Path, options: ReadOptions) -> tuple[dict[str, None], dict[str, dict[str, Any]]]:
    images: dict[str, None] = {}
    values: dict[str, dict[str, Any]] = {}
    text_bytes = 0
    for name, header, archive in tar_files(path):
        stem, suffix = posixpath.splitext(name)
        if suffix.lower() in IMAGE_SUFFIXES:
            if name in images:
                raise DatasetError(f"{path} has two files called {name}. Give each its own key.")
            images[name] = None
        elif suffix.lower() in (*TEXT_SUFFIXES, ".json"):
            require_size(path, text_bytes := text_bytes + header.size)
            file: Any = archive.extractfile(header)
            text = decode(file.read(), path / name, options.encoding)
            if suffix.lower() != ".json":
                found = {"caption": text.split("\n")}
            elif not isinstance(found := parse_json(text, path / name), dict):
                found = {"caption": found}
            # `KEY.caption.txt` belongs to KEY. A text file comes before the JSON's caption.
            for key in {stem, stem.removesuffix(".caption")}:
                known = values.get(key, {})
                values[key] = found | known if suffix.lower() == ".json" else known | found
    return images, values


def _sample_key(name: str) -> str:
    folder, base = posixpath.split(name)
    return posixpath.join(folder, base.partition(".")[0])
