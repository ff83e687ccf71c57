"""WebDataset's tar shards: `KEY.jpg`, with its caption in `KEY.txt` or `KEY.json`."""

import logging
import posixpath
import tarfile
import zlib
from pathlib import Path
from typing import Any

from mtsm.datasets.formats.json_files import parse_json
from mtsm.datasets.formats.sidecars import TEXT_SUFFIXES
from mtsm.datasets.read_options import ReadOptions
from mtsm.datasets.reading import decode, require_size
from mtsm.datasets.tables.table import CAPTION_NAMES, best_named
from mtsm.errors import DatasetError
from mtsm.images.containers import tar_files
from mtsm.images.loading import IMAGE_SUFFIXES

_TEXT = ".txt"  # The key of a sample's text file.

logger = logging.getLogger(__name__)


def read(path: Path, options: ReadOptions) -> list[tuple[str, dict[str, Any]]]:
    """Return each image's name in the shard, and the values that its other files give."""
    try:
        images, values = _scan(path, options)
    except (tarfile.TarError, OSError, EOFError, zlib.error) as error:
        raise DatasetError(f"{path} is damaged, or is not a tar file ({error}).") from None
    samples, used = [], set()
    stems = {posixpath.splitext(name)[0] for name in images}
    for name in images:
        # `dog.jpg.txt`, `dog.txt`, or WebDataset's own key, which ends at the first dot.
        keys = [name, posixpath.splitext(name)[0], _sample_key(name)]
        key = next((key for key in keys if key in values), None)
        if key not in stems or key in keys[:2]:  # Or else it is `0.mask.png` beside `0.jpg`.
            samples.append((name, _entry(values[key], options) if key else {}))
            used.add(key)
    if samples and (unused := sorted(values.keys() - used)):
        logger.warning(
            "Samples with no image in a known format, which are passed over: %d, from %s.",
            *(len(unused), path / unused[0]),
        )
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
            known = values.setdefault(stem.removesuffix(".caption"), {})  # `KEY.caption.txt`
            if suffix.lower() != ".json":
                known[_TEXT] = f"{known.get(_TEXT, '')}\n{text}".strip()
            else:
                found = parse_json(text, path / name)
                known |= found if isinstance(found, dict) else {"caption": found}
    return images, values


def _entry(values: dict[str, Any], options: ReadOptions) -> dict[str, Any]:
    """Return a sample's values, with its text file's lines in place of its JSON's captions."""
    if _TEXT not in values:
        return values
    lines, named = values[_TEXT].split("\n"), options.caption_columns
    replaced = [] if named else best_named(values, CAPTION_NAMES[:1])
    others = {key: value for key, value in values.items() if key not in (_TEXT, *replaced)}
    return {"caption": lines[0] if len(lines) == 1 else lines} | others


def _sample_key(name: str) -> str:
    folder, base = posixpath.split(name)
    return posixpath.join(folder, base.partition(".")[0])
