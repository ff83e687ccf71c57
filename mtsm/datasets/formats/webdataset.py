"""WebDataset's tar shards: `KEY.jpg`, with its caption in `KEY.txt` or `KEY.json`."""

import contextlib
import itertools
import logging
import posixpath
import re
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
from mtsm.images.finding import IMAGE_SUFFIXES

_TEXT = ".txt"  # The key of a sample's text file.
_NO_PICTURE = re.compile(r"(?i)[._-](masks?|seg\w*|depth|labels?|alpha|normals?|thumb\w*)\d*$")

logger = logging.getLogger(__name__)


class NotAShardError(DatasetError):
    """A tar file is empty, or holds something else."""


def read(path: Path, options: ReadOptions) -> list[tuple[str, dict[str, Any]]]:
    """Return each image's name in the shard, and the values that its other files give."""
    if not path.stat().st_size:
        raise NotAShardError(f"{path} is empty.")
    try:
        images, values = _scan(path, options)
    except (tarfile.TarError, OSError, EOFError, zlib.error) as error:
        raise DatasetError(f"{path} is damaged, or is not a tar file ({error}).") from None
    by_key: dict[str, list[str]] = {}
    for name in images:
        # `dog.jpg.txt`, `dog.txt`, or WebDataset's own key, which ends at the first dot.
        stem = posixpath.splitext(name)[0]
        keys = [name, stem, _sample_key(name), _NO_PICTURE.sub("", stem)]
        by_key.setdefault(next((key for key in keys if key in values), keys[-1]), []).append(name)
    samples, used, spare = [], by_key.keys(), []
    for key, names in by_key.items():
        first, *others = sorted(names, key=_unlikeliness)
        samples.append((first, _entry(values[key], options) if key in values else {}))
        spare += others
    has_lines = (key for key in by_key if "\n" in "".join(values.get(key, {}).get(_TEXT, ())))
    if not options.list_items and (key := next(has_lines, "")):
        logger.warning(
            "%s.txt has several lines, which are one caption. For a caption a line, give "
            "--list-items captions.",
            path / key,
        )
    if spare:
        logger.warning(
            "Further images of a sample, such as masks, which are passed over: %d, from %s.",
            *(len(spare), path / spare[0]),
        )
    if samples and (unused := sorted(values.keys() - used)):
        logger.warning(
            "Samples with no image in a known format, which are passed over: %d, from %s.",
            *(len(unused), path / unused[0]),
        )
    if not any(entry for _, entry in samples):
        raise NotAShardError(
            f"{path} is not a WebDataset shard: no image in it has a .txt or .json of its name. "
            "If it holds a caption file, unpack it."
        )
    return samples


def has_samples(path: Path) -> bool:
    """Say whether it is a shard, and not some other archive."""
    with contextlib.suppress(tarfile.TarError, OSError, EOFError, zlib.error):
        first = itertools.islice(tar_files(path), 100)
        suffixes = {posixpath.splitext(name)[1].lower() for name, _, _ in first}
        return bool(suffixes & IMAGE_SUFFIXES and suffixes & {*TEXT_SUFFIXES, ".json"})
    return False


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
                known.setdefault(_TEXT, []).append(text.strip())
            else:
                found = parse_json(text, path / name)
                known |= found if isinstance(found, dict) else {"caption": found}
    return images, values


def _entry(values: dict[str, Any], options: ReadOptions) -> dict[str, Any]:
    """Return a sample's values, with its text file in place of its JSON's captions."""
    if _TEXT not in values:
        return values
    texts, named = values[_TEXT], options.caption_columns
    if options.list_items == "captions":
        texts = [line for text in texts for line in text.split("\n")]
    replaced = [] if named else best_named(values, CAPTION_NAMES[:1])
    others = {key: value for key, value in values.items() if key not in (_TEXT, *replaced)}
    return {"caption": texts[0] if len(texts) == 1 else texts} | others


def _unlikeliness(name: str) -> tuple[bool, int, bool]:
    """Of one sample's images, the picture has the plainest name, and a mask is no JPEG."""
    stem, suffix = posixpath.splitext(name)
    return bool(_NO_PICTURE.search(stem)), stem.count("."), suffix.lower() == ".png"


def _sample_key(name: str) -> str:
    folder, base = posixpath.split(name)
    return posixpath.join(folder, base.partition(".")[0])
