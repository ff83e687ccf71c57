"""Fill a feature store from features made elsewhere."""

import collections
import itertools
import logging
import os
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from mtsm.errors import SettingsError, StoreError
from mtsm.features.importing import hdf5, numpy_folder, tsv
from mtsm.features.importing.conversion import in_pixels, to_regions
from mtsm.features.importing.entry import Entry
from mtsm.features.store import FeatureStore, stored_settings
from mtsm.settings.groups import Settings
from mtsm.utils.files import PathLike, local_path
from mtsm.utils.progress import progress_bar
from mtsm.utils.signals import uninterrupted
from mtsm.vision.regions import Regions

DEFAULT_NAME = "bottom-up"

_SHARD_BYTES = 128 * 2**20
_ALWAYS_SKIPPABLE = 20
_FORMATS = "a folder of .npy or .npz files, a bottom-up .tsv file or an HDF5 file"
_UNREADABLE = (ValueError, TypeError, OSError, EOFError, zipfile.BadZipFile, zlib.error)

logger = logging.getLogger(__name__)


def import_features(
    sources: PathLike | Iterable[PathLike],
    store: PathLike,
    *,
    boxes: PathLike | None = None,
    name: str | None = None,
    progress: bool = True,
) -> FeatureStore:
    """Add the images not yet in the store, keyed by their source's ids, and return the store.

    An image that cannot be read is named in a warning and skipped.

    Args:
        sources: Folders of `.npy` or `.npz` files, TSV or HDF5 files, or folders of those.
        store: The store's folder.
        boxes: The folder of boxes, if it is not `*_box_relative` or `*_box` beside `*_att`.
        name: What kind of features they are. A model takes only the kind that it was trained on.
        progress: Show a progress bar.

    Example:

    ```python
    tf.io.gfile.makedirs("arrays")
    np.savez("arrays/dog.npz", features=np.ones((36, 2048)), boxes=[[0, 0, 0.5, 0.5]] * 36)
    mtsm.import_features("arrays/", "imported/")["dog"].features.shape  # (36, 2048)
    ```
    """
    paths = list(map(local_path, [sources] if isinstance(sources, str | os.PathLike) else sources))
    readers = [_read(path, local_path(boxes) if boxes else None) for path in paths]
    existing = stored_settings(store)
    name = name or (existing and existing.imported) or DEFAULT_NAME
    settings = Settings().override_group("features", {"imported": name, "max_regions": None})
    writer = _Writer(FeatureStore(store, settings.features))

    sizes = [len(reader) for reader in readers if isinstance(reader, list)]
    total = sum(sizes) if len(sizes) == len(readers) else None
    with progress_bar(total, "Importing", "image", progress) as bar:
        try:
            for entry in itertools.chain.from_iterable(readers):
                writer.add(entry)
                bar.update()
        finally:
            writer.flush()
    writer.report(", ".join(map(str, paths)))
    return writer.store


def _read(path: Path, boxes: Path | None) -> Iterable[Entry]:
    if not path.exists():
        raise StoreError(f"{path} does not exist.")
    if path.is_dir() and (entries := numpy_folder.read(path, boxes)):
        return entries
    files = sorted(filter(Path.is_file, path.glob("[!.]*"))) if path.is_dir() else [path]
    readers = [
        module.read(file) for file in files for module in (tsv, hdf5) if module.matches(file)
    ]
    if not readers:
        raise StoreError(f"{path} is not {_FORMATS}.")
    if boxes:
        raise SettingsError(f"--boxes is for folders of .npy or .npz files, and {path} is none.")
    return itertools.chain.from_iterable(readers)


class _Writer:
    """Gathers checked images into shards, and counts problems to report at the end."""

    def __init__(self, store: FeatureStore) -> None:
        store.verify(store)
        self.store, self.width = store, store.width
        self.pending: dict[str, Regions] = {}
        self.pending_bytes = 0
        self.counts: collections.Counter[str] = collections.Counter()

    def add(self, entry: Entry) -> None:
        try:
            arrays = entry.read()
            regions = to_regions(arrays)
            self.width = self.width or regions.features.shape[-1]
            if (width := regions.features.shape[-1]) != self.width:
                raise ValueError(f"its features are {width} wide, and the others {self.width}")
        except _UNREADABLE as error:
            logger.warning("%s is passed over: %s.", entry.where, str(error).rstrip("."))
            self.counts["bad"] += 1
            if self.counts["bad"] > max(_ALWAYS_SKIPPABLE, self.counts["good"]):
                raise StoreError(f"Most of the images up to {entry.where} are unusable.") from None
            return
        self.counts["good"] += 1
        self.counts["no boxes"] += arrays.boxes is None
        self.counts["no size"] += arrays.size is None and in_pixels(arrays.boxes)

        key = entry.image_id
        known = self.store[key] if key in self.store else self.pending.get(key)
        if known is None:
            self.pending[key] = regions
            self.pending_bytes += regions.features.nbytes
            if self.pending_bytes >= _SHARD_BYTES:
                self.flush()
        elif not _same(known, regions):
            raise StoreError(
                f"{entry.where} has the id {key}, which has other features or boxes in "
                f"{self.store.path}. Import each set of features into a store of its own."
            )

    def flush(self) -> None:
        with uninterrupted():
            pending, self.pending, self.pending_bytes = self.pending, {}, 0
            self.store.add(pending)

    def report(self, sources: str) -> None:
        if not self.counts["good"]:
            raise StoreError(f"{sources} has no image that can be imported.")
        if count := self.counts["no boxes"]:
            logger.warning(
                f"{count:,} images have no boxes, so each region gets the whole image's. The FC "
                "presets read none; a geometric encoder needs them (--boxes)."
            )
        if count := self.counts["no size"]:
            logger.info(
                f"{count:,} images have boxes in pixels and no size, so the boxes' own extent "
                "is used as the size. That changes nothing for the model."
            )


def _same(first: Regions, second: Regions) -> bool:
    return np.array_equal(first.features, second.features) and np.allclose(
        first.boxes, second.boxes, atol=1e-4
    )
