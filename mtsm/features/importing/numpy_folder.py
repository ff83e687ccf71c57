"""Folders with an `ID.npy` or `ID.npz` for each image, as `cocobu_att` and `cocobu_box`."""

import functools
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from mtsm.errors import StoreError
from mtsm.features.importing.entry import Arrays, Entry

_FEATURE_KEYS = ("feat", "features", "x", "arr_0")
_BOX_KEYS = ("boxes", "bbox", "box")


def read(folder: Path, boxes: Path | None) -> list[Entry]:
    """List a folder of features, or the `*_att` one inside it. Return [] if there is neither."""
    files = _files(folder)
    if not files:
        subfolders = [path for path in sorted(folder.glob("*att")) if path.is_dir()]
        if len(subfolders) > 1:
            raise StoreError(
                f"{folder} has the features {subfolders[0]} and {subfolders[1]}. Name one."
            )
        return read(subfolders[0], boxes) if subfolders else []
    prefix = folder.absolute().name.removesuffix("att")
    siblings = (folder.absolute().parent / f"{prefix}{name}" for name in ("box_relative", "box"))
    boxes = boxes or next(filter(Path.is_dir, siblings), None)
    box_files = _files(boxes) if boxes else {}
    if boxes and not box_files.keys() & files.keys():
        raise StoreError(f"{boxes} has no boxes for the images of {folder}. Change --boxes.")

    def load(image_id: str) -> Arrays:
        arrays = _load(files[image_id], _FEATURE_KEYS)
        if boxes is None:
            return arrays
        if image_id not in box_files:
            raise ValueError(f"{boxes} has no boxes for it")
        box_arrays = _load(box_files[image_id], (*_BOX_KEYS, *_FEATURE_KEYS))
        return Arrays(arrays.features, box_arrays.features, box_arrays.size or arrays.size)

    return [Entry(key, str(path), functools.partial(load, key)) for key, path in files.items()]


def _files(folder: Path) -> dict[str, Path]:
    return {
        path.stem: path
        for path in sorted(folder.iterdir())
        if path.suffix.lower() in (".npy", ".npz") and not path.name.startswith(".")
    }


def _load(path: Path, keys: tuple[str, ...]) -> Arrays:
    with path.open("rb") as file:
        loaded = np.load(file, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return Arrays(loaded)
        main = _first(loaded, keys)
        if main is None:
            raise ValueError(f"it has the arrays {', '.join(loaded)}, and no {' or '.join(keys)}")
        size = None
        if "image_w" in loaded and "image_h" in loaded:
            size = loaded["image_w"].item(), loaded["image_h"].item()
        return Arrays(main, _first(loaded, _BOX_KEYS), size)


def _first(arrays: Mapping[str, np.ndarray], keys: tuple[str, ...]) -> np.ndarray | None:
    return next((arrays[key] for key in keys if key in arrays), None)
