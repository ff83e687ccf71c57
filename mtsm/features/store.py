"""The feature store: immutable safetensors shards of regions, keyed by a hash of the image."""

import hashlib
import json
import logging
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import platformdirs
import safetensors
import safetensors.numpy

from mtsm.config import FeatureSettings, differences
from mtsm.errors import StoreError
from mtsm.files import atomic_path, is_vacant, read_manifest, write_json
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
    """A folder of extracted regions, read at random. It knows nothing of captions.

    Args:
        path: The folder.
        settings: If given, a missing store is created and one with other settings is refused.

    Example:

    ```python
    store = mtsm.FeatureStore("features/")
    store[dataset[0].key()].boxes
    ```
    """

    def __init__(
        self, path: str | os.PathLike[str], settings: FeatureSettings | None = None
    ) -> None:
        self.path = Path(path)
        manifest = self.path / _MANIFEST
        if settings is not None and is_vacant(self.path):
            write_json(
                manifest, {"format_version": FORMAT_VERSION, "settings": settings.model_dump()}
            )
        if not manifest.is_file():
            raise StoreError(
                f"{self.path} is not a feature store: it has no {_MANIFEST}. "
                "Name an existing store, or extract into a new or empty folder."
            )
        stored = read_manifest(manifest, FORMAT_VERSION, StoreError).get("settings")
        try:
            self.settings = FeatureSettings.model_validate(stored)
        except ValueError as error:
            raise StoreError(
                f"{manifest} has settings that this mtsm cannot use: {error}"
            ) from None
        if settings is not None:
            self._require(settings)
        self._index: dict[str, _Entry] = {}
        for shard in sorted(self.path.glob("shards/*.safetensors")):
            self._index_shard(shard)

    @classmethod
    def open(
        cls, store: "FeatureStore | str | os.PathLike[str] | None", settings: FeatureSettings
    ) -> "FeatureStore":
        """Return the store for these settings: the one given, or the one in the user's cache."""
        if not isinstance(store, FeatureStore):
            return cls(store or default_store_path(settings), settings)
        store._require(settings)
        return store

    def _require(self, settings: FeatureSettings) -> None:
        if changed := differences(self.settings.model_dump(), settings.model_dump()):
            raise StoreError(
                f"The store {self.path} was made with other settings: "
                f"{'; '.join(f'features.{line}' for line in changed)}. "
                "Use its settings, or another folder."
            )

    def __len__(self) -> int:
        return len(self._index)

    def __contains__(self, key: object) -> bool:
        return key in self._index

    def __getitem__(self, key: str) -> Regions:
        shard, start, labels = self._index[key]
        arrays = {name: shard.get_slice(name)[start : start + len(labels)] for name in _DTYPES}
        return Regions(labels=list(labels), **arrays)

    def labels(self, key: str) -> tuple[str, ...]:
        """Return an image's labels from the index, without reading its features."""
        return self._index[key].labels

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
            self._index[key] = _Entry(shard, start, tuple(labels))
            start += len(labels)


def default_store_path(settings: FeatureSettings) -> Path:
    """Return the store in the user's cache that all runs with these settings share."""
    # Defaults are left out of the name, so that a setting added later does not move the store.
    identity = json.dumps(settings.model_dump(exclude_defaults=True), sort_keys=True)
    cache = os.environ.get("MTSM_CACHE") or platformdirs.user_cache_dir("mtsm")
    return Path(cache, "features", hashlib.sha256(identity.encode()).hexdigest()[:16])
