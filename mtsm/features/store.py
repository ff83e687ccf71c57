"""The feature store: immutable safetensors shards of regions, read at random."""

import copy
import hashlib
import json
import logging
import os
import sys
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np
import platformdirs
import safetensors
import safetensors.numpy

from mtsm.config import FeatureSettings, differences
from mtsm.datasets.dataset import Example
from mtsm.errors import ImageError, StoreError
from mtsm.files import PathLike, atomic_path, is_vacant, read_manifest, write_json
from mtsm.vision.regions import Regions

FORMAT_VERSION = 1

_MANIFEST = "store.json"
_DTYPES = {"features": np.float16, "boxes": np.float32, "probabilities": np.float32}

logger = logging.getLogger(__name__)


class _Entry(NamedTuple):
    shard: Any
    start: int
    labels: tuple[str, ...]


class FeatureStore:
    """A folder of regions, read at random. It knows nothing of captions.

    A key is a hash of the image's bytes or, for imported features, their source's id.

    Args:
        path: The folder.
        settings: If given, a missing store is created and one with other settings is refused.

    Example:

    ```python
    store = mtsm.FeatureStore("features/")
    store[store.key_of(dataset[0])].boxes
    ```
    """

    def __init__(self, path: PathLike, settings: FeatureSettings | None = None) -> None:
        self.path = Path(path)
        if settings is not None and is_vacant(self.path):
            manifest = {"format_version": FORMAT_VERSION, "settings": settings.model_dump()}
            write_json(self.path / _MANIFEST, manifest)
        stored = stored_settings(self.path)
        if stored is None:
            raise StoreError(
                f"{self.path} is not a feature store: it has no {_MANIFEST}. "
                "Name an existing store, or a new or empty folder. Features that were made "
                "elsewhere go through `mtsm import` first."
            )
        self.settings = stored
        if settings is not None:
            self._adopt(settings)
        self._index: dict[str, _Entry] = {}
        for shard in sorted(self.path.glob("shards/*.safetensors")):
            self._index_shard(shard)

    @classmethod
    def open(
        cls, store: "FeatureStore | PathLike | None", settings: FeatureSettings
    ) -> "FeatureStore":
        """Return the store for these settings: the one given, or the one in the user's cache."""
        if isinstance(store, FeatureStore):
            # Imported features are cut as they are read, which must not change the caller's store.
            store = copy.copy(store) if settings.imported else store
            store._adopt(settings)
            return store
        if settings.imported and not (store and stored_settings(store)):
            raise StoreError(
                f"This needs the imported features {settings.imported!r}. "
                "Name the store that `mtsm import` wrote with --features."
            )
        return cls(store or default_store_path(settings), settings)

    def _adopt(self, settings: FeatureSettings) -> None:
        names = {"imported"} if settings.imported or self.settings.imported else None
        wanted = settings.model_dump(include=names)
        if changed := differences(self.settings.model_dump(), wanted, "features."):
            raise StoreError(
                f"The store {self.path} was made with other settings: {changed}. "
                "Use its settings, or another folder."
            )
        self.settings = settings

    @property
    def width(self) -> int | None:
        """Of the features, if there are any yet."""
        return next((self[key].features.shape[-1] for key in self), None)

    def key_of(self, example: Example) -> str | None:
        """Return the image's key if the store holds it. Imported features need no image file."""
        if self.settings.imported:
            keys = source_ids(example)
        else:
            try:
                keys = [example.key()]
            except ImageError:
                return None
        return next((key for key in keys if key in self), None)

    def __iter__(self) -> Iterator[str]:
        return iter(self._index)

    def __len__(self) -> int:
        return len(self._index)

    def __contains__(self, key: object) -> bool:
        return key in self._index

    def __getitem__(self, key: str) -> Regions:
        (shard, start, _), labels = self._index[key], self.labels(key)
        arrays = {name: shard.get_slice(name)[start : start + len(labels)] for name in _DTYPES}
        return Regions(labels=list(labels), **arrays)

    def labels(self, key: str) -> tuple[str, ...]:
        """Return an image's labels from the index, without reading its features."""
        return self._index[key].labels[: self.settings.max_regions]

    def add(self, regions: Mapping[str, Regions]) -> None:
        """Write one new shard that holds these images."""
        if not regions:
            return
        tensors = {
            name: np.concatenate([getattr(one, name) for one in regions.values()], dtype=dtype)
            for name, dtype in _DTYPES.items()
        }
        images = json.dumps([[key, one.labels] for key, one in regions.items()])
        # A name of its own lets several processes fill one store without a lock.
        path = self.path / "shards" / f"{uuid.uuid4().hex}.safetensors"
        with atomic_path(path) as scratch:
            scratch.write_bytes(safetensors.numpy.save(tensors, {"images": images}))
        self._index_shard(path)

    def _index_shard(self, path: Path) -> None:
        try:
            shard = safetensors.safe_open(path, framework="numpy")
            images = json.loads(shard.metadata()["images"])
        except (safetensors.SafetensorError, ValueError, TypeError, KeyError) as error:
            logger.warning("%s is damaged (%s), so its images count as missing.", path, error)
            return
        start = 0
        for key, labels in images:
            self._index[key] = _Entry(shard, start, tuple(map(sys.intern, labels)))
            start += len(labels)


def source_ids(example: Example) -> list[str]:
    """Return the ids that an image's imported features may have, the likeliest first."""
    name = PurePath(example.name)
    return [str(example.image_id), example.name, name.name, name.stem]


def stored_settings(path: PathLike) -> FeatureSettings | None:
    """Return the settings of the store at `path`, if there is one."""
    manifest = Path(path, _MANIFEST)
    if not manifest.is_file():
        return None
    stored = read_manifest(manifest, FORMAT_VERSION, StoreError).get("settings")
    try:
        return FeatureSettings.model_validate(stored)
    except ValueError as error:
        raise StoreError(f"{manifest} has settings that this mtsm cannot use: {error}") from None


def default_store_path(settings: FeatureSettings) -> Path:
    """Return the store in the user's cache that all runs with these settings share."""
    # Defaults are left out of the name, so that a setting added later does not move the store.
    identity = json.dumps(settings.model_dump(exclude_defaults=True), sort_keys=True)
    cache = os.environ.get("MTSM_CACHE") or platformdirs.user_cache_dir("mtsm")
    return Path(cache, "features", hashlib.sha256(identity.encode()).hexdigest()[:16])
