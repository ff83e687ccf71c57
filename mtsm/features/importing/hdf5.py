"""The HDF5 file of the Meshed-Memory Transformer: `ID_features` and `ID_boxes` for each image."""

import functools
from collections.abc import Iterator
from pathlib import Path

import h5py

from mtsm.errors import StoreError
from mtsm.features.importing.entry import Arrays, Entry

_SUFFIX = "_features"


def matches(path: Path) -> bool:
    """Say whether the file is HDF5."""
    return bool(h5py.is_hdf5(path))


def read(path: Path) -> Iterator[Entry]:
    """Yield each image. The file is open until the last one has been read."""
    try:
        file = h5py.File(path, "r")
    except OSError as error:
        raise StoreError(f"{path} is cut off or damaged: {error}") from None

    def load(image_id: str) -> Arrays:
        boxes = file.get(f"{image_id}_boxes")
        return Arrays(file[image_id + _SUFFIX][()], None if boxes is None else boxes[()])

    with file:
        ids = [name.removesuffix(_SUFFIX) for name in file if name.endswith(_SUFFIX)]
        if not ids:
            raise StoreError(f"{path} has no array named ID{_SUFFIX}, such as 391895{_SUFFIX}.")
        for image_id in ids:
            yield Entry(image_id, f"{path}, image {image_id}", functools.partial(load, image_id))
