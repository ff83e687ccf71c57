"""The feature store: immutable safetensors shards of regions, with random access."""

import contextlib
import copy
import hashlib
import json
import logging
import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePath

import filelock

from mtsm.datasets.dataset import Example
from mtsm.errors import ImageError, StoreError
from mtsm.features.shard import Shard
from mtsm.images.loading import was_misread
from mtsm.settings.as_text import differences
from mtsm.settings.groups import FeatureSettings
from mtsm.utils.cache import cache_folder, claim
from mtsm.utils.files import PathLike, is_vacant, local_path, read_manifest, write_json
from mtsm.vision.regions import Regions

FORMAT_VERSION = 1

_MANIFEST = "store.json"

logger = logging.getLogger(__name__)


class FeatureStore:
    """A folder of `Regions`, read as `store[key]`. It knows nothing of captions.

    A key is a hash of the image's bytes or, for imported features, their source's id.

    Args:
        path: The folder.
        settings: The `features` group of settings. If given, a missing store is created and one
            with other settings is refused.

    Example:

    ```python
    reopened = mtsm.FeatureStore(store.path)
    print(reopened[reopened.key_of(dataset[0])].boxes)
    ```
    """

    def __init__(self, path: PathLike, settings: FeatureSettings | None = None) -> None:
        self.path = local_path(path)
        if settings is not None and is_vacant(self.path):
            self._create(settings)
        stored = stored_settings(self.path)
        if stored is None:
            raise StoreError(
                f"{self.path} is not a feature store: it has no {_MANIFEST}. "
                "Name an existing store, or a new or empty folder. Features that were made "
                "elsewhere go through `mtsm import` first."
            )
        claim(self.path)
        self.settings = stored
        if settings is not None:
            self._use_settings(settings)
        self.source = ""
        self._index: dict[str, Shard] = {}
        self._shards: list[Shard] = []
        self._damaged: list[Path] = []
        self.refresh()

    def refresh(self) -> None:
        """Open the shards that other processes have added since the store was opened."""
        known = {shard.path for shard in self._shards} | set(self._damaged)
        for file in sorted(set(self.path.glob("shards/[!.]*.safetensors")) - known):
            try:
                self._include(Shard(file))
            except ValueError as error:
                logger.warning("%s is damaged (%s), so its images count as missing.", file, error)
                self._damaged.append(file)
            except FileNotFoundError:
                if file.exists():  # safetensors says this of a file that it may not open, too.
                    raise StoreError(f"{file} cannot be opened. Check its permissions.") from None

    @classmethod
    def open(
        cls, store: "FeatureStore | PathLike | None", settings: FeatureSettings
    ) -> "FeatureStore":
        """Return the store for these settings: the one given, or the one in the user's cache."""
        if isinstance(store, FeatureStore):
            # Imported features are truncated on reading, which must not affect the caller's store.
            store = copy.copy(store) if settings.imported else store
            store._use_settings(settings)
            return store
        if settings.imported and not (store and stored_settings(store)):
            raise StoreError(
                f"This needs the imported features {settings.imported!r}. "
                "Name the store that `mtsm import` wrote with --features."
            )
        return cls(store or default_store_path(settings), settings)

    def _use_settings(self, settings: FeatureSettings) -> None:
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
        """The feature width, or None while the store is empty."""
        return next((shard.width for shard in self._index.values()), None)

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
        shard = self._index[key]
        if not shard.is_intact:
            raise StoreError(f"{shard.path} is damaged. Extract or import its images again.")
        return shard.read(key, self.settings.region_limit)

    def labels(self, key: str) -> tuple[str, ...]:
        """Return an image's labels from the index, without reading its features."""
        return self._index[key].images[key][1][: self.settings.region_limit]

    def add(self, regions: Mapping[str, Regions]) -> None:
        """Write one new shard that holds these images."""
        if regions:
            # A unique name lets several processes fill one store without a lock.
            path = self.path / "shards" / f"{uuid.uuid4().hex}.safetensors"
            self._include(Shard.write(path, regions, self.source))

    def use_source(self, digest: str) -> None:
        """From now on, read and write only the features that these weights give."""
        if digest != self.source:
            self.source = digest
            self._reindex(list(self._shards))

    def drop_if_misread(self, key: str, path: Path) -> None:
        """Count an image as missing if an earlier release has seen it otherwise than it looks."""
        if key in self and not self._index[key].written and was_misread(path):
            del self._index[key]

    def verify(self, keys: Iterable[str | None]) -> None:
        """Check the shards that hold these keys. A damaged one is renamed, and its keys dropped."""
        wanted = [key for key in keys if key]
        while damaged := {s for key in wanted if (s := self._index.get(key)) and not s.is_intact}:
            for shard in damaged:
                logger.warning("%s is damaged, so its images count as missing.", shard.path)
                self._damaged.append(shard.path)
            # Another shard may hold the same images.
            self._reindex([shard for shard in self._shards if shard not in damaged])
        while self._damaged:
            path = self._damaged.pop()
            with contextlib.suppress(OSError):  # It is read-only, or another process was first.
                path.rename(path.with_suffix(".damaged"))

    def _include(self, shard: Shard) -> None:
        self._shards.append(shard)
        for key in shard.images if self.source in ("", shard.source) else ():
            if self._index.get(key, shard).written <= shard.written:  # The newest counts.
                self._index[key] = shard

    def _reindex(self, shards: list[Shard]) -> None:
        self._shards.clear()
        self._index.clear()
        for shard in shards:
            self._include(shard)

    def _create(self, settings: FeatureSettings) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        # Two processes with different settings must not both claim the folder.
        with filelock.FileLock(self.path / ".lock"):
            if is_vacant(self.path):
                manifest = {"format_version": FORMAT_VERSION, "settings": settings.model_dump()}
                write_json(self.path / _MANIFEST, manifest)


def source_ids(example: Example) -> list[str]:
    """Return the ids that an image's imported features may have, the likeliest first."""
    name = PurePath(example.name)
    return [str(example.image_id), example.name, name.name, name.stem]


def stored_settings(path: PathLike) -> FeatureSettings | None:
    """Return the settings of the store at `path`, if there is one."""
    manifest = local_path(path) / _MANIFEST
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
    return cache_folder() / "features" / hashlib.sha256(identity.encode()).hexdigest()[:16]
