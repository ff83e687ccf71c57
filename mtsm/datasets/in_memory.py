"""A DataFrame, or (image, caption) pairs, written to the data folder as a caption file.

A run can then name its data, and the commands can resume it and report on it.
"""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mtsm.datasets.formats.image_columns import choose_image_column
from mtsm.datasets.formats.json_files import as_object, require_depth
from mtsm.datasets.reading import require_size
from mtsm.datasets.tables.table import CAPTION_NAMES, best_named
from mtsm.errors import DatasetError, ImageError
from mtsm.images.containers import content_key
from mtsm.images.loading import as_file_bytes
from mtsm.utils.cache import data_folder
from mtsm.utils.files import PathLike, atomic_path, is_file

_NAME = "The data"


def write_table(
    data: Any, images: PathLike | None, image_column: str | int | None, spool: Path | None = None
) -> tuple[Path, Path | None, str | int | None]:
    """Return the caption file, the folder that its names are relative to, and its image column."""
    spool, root = spool or data_folder() / "spool", Path(images or "").absolute()
    entries: list[dict[str, Any]] = []
    spooled, size = set(), 0
    for number, row in enumerate(_rows(data), 1):
        pictures = [key for key, value in row.items() if _is_picture(value)]
        entry = {key: None if key in pictures else _plain(value) for key, value in row.items()}
        if key := choose_image_column(list(row), pictures, image_column, _NAME.lower()):
            entry[key] = str(_spool(row[key], spool, number))
            spooled.add(key)
        require_size(_NAME, size := size + len(json.dumps(entry)))
        entries.append(entry)
    if not entries:
        raise DatasetError(f"{_NAME} has no rows.")
    for entry in entries:
        for key in spooled:  # The others must not depend on a folder either.
            if isinstance(entry.get(key), str) and is_file(root / entry[key]):
                entry[key] = str(root / entry[key])
    text = "".join(json.dumps(entry) + "\n" for entry in entries).encode()
    table = _write_once(spool / content_key(text) / "captions.jsonl", text)
    if spooled:
        return table, None, min(spooled)
    texts = (value for value in entries[0].values() if isinstance(value, str))
    is_absolute = any(Path(text).is_absolute() and is_file(text) for text in texts)
    return table, None if is_absolute and images is None else root, image_column


def _rows(data: Any) -> Iterator[dict[str, Any]]:
    if hasattr(data, "itertuples"):  # A DataFrame, without importing pandas.
        is_counting = data.index.name is None and data.index.dtype.kind in "iu"
        frame = data if is_counting else data.reset_index(allow_duplicates=True)
        frame = frame.astype(object).where(frame.notna(), None)
        names = list(map(str, frame.columns))
        for values in frame.itertuples(index=False, name=None):
            yield as_object(list(zip(names, values, strict=True)))
        return
    if not isinstance(data, Iterable) or isinstance(data, bytes):
        raise DatasetError(
            f"A data set is a path, a DataFrame or pairs, not {type(data).__name__}."
        )
    if isinstance(data, Mapping) and best_named(map(str, data), CAPTION_NAMES):  # Columns.
        data = [dict(zip(data, row, strict=False)) for row in zip_longest(*data.values())]
    for number, item in enumerate(data.items() if hasattr(data, "items") else data, 1):
        if isinstance(item, Mapping):
            yield {str(key): value for key, value in item.items()}
        elif isinstance(item, tuple | list | np.ndarray) and len(item) == 2 and _is_pair(*item):
            yield {"image": item[0], "caption": item[1]}
        else:
            raise DatasetError(f"Item {number} is not an (image, caption) pair: {item!r:.80}")


def _is_pair(image: Any, caption: Any) -> bool:
    is_image = isinstance(image, str | int | os.PathLike) or _is_picture(image)
    is_caption = isinstance(caption, str | float | Iterable | None) and not _is_picture(caption)
    return is_image and is_caption


def _is_picture(value: Any) -> bool:
    value = _unwrapped(value)
    if isinstance(value, bytes | Image.Image) or hasattr(value, "read"):
        return True
    array = np.asarray(value if hasattr(value, "__array__") else 0)  # A tensor of any library.
    return array.ndim > 1 and array.dtype.kind in "buif" and max(array.shape) > 4


def _unwrapped(value: Any) -> Any:
    """Take an image out of Hugging Face's `{bytes, path}`, and out of a list of one."""
    is_list = isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim == 1)
    value = value[0] if is_list and len(value) == 1 else value
    return value.get("bytes") if isinstance(value, dict) else value


def _spool(picture: Any, folder: Path, number: int) -> Path:
    picture = _unwrapped(picture)
    if not isinstance(picture, bytes | Image.Image):
        picture = picture.read() if hasattr(picture, "read") else np.asarray(picture)
    try:
        data = as_file_bytes(picture)
    except ImageError as error:
        raise DatasetError(f"Row {number}: {error}") from None
    suffix = ".jpg" if data.startswith(b"\xff\xd8") else ".png"  # Reading goes by the content.
    return _write_once(folder / "images" / f"{content_key(data)}{suffix}", data)


def _write_once(path: Path, data: bytes) -> Path:
    if not path.is_file():
        with atomic_path(path) as scratch:
            scratch.write_bytes(data)
    return path


def _plain(value: Any, depth: int = 1) -> Any:
    """Return a value as JSON can hold it."""
    require_depth(_NAME, depth)
    if hasattr(value, "tolist"):  # NumPy's values, and pandas' own arrays.
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, depth + 1) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value if isinstance(value, str | int | float | None) else str(value)
