"""Fill a feature store with the regions of a data set's images."""

import dataclasses
import logging
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from mtsm.datasets.dataset import Dataset, Example
from mtsm.errors import DatasetError, ImageError
from mtsm.features.store import FeatureStore, source_ids
from mtsm.files import PathLike
from mtsm.images import in_groups, load_image
from mtsm.iteration import chunked
from mtsm.progress import progress_bar
from mtsm.signals import uninterrupted
from mtsm.vision.region_extractor import IMAGES_AT_ONCE, RegionExtractor
from mtsm.vision.regions import WHOLE_IMAGE, Regions

# A shard is closed at whichever comes first. The time bounds what a killed process loses.
_SHARD_IMAGES = 512
_SHARD_SECONDS = 30

Decoded = list[tuple[str, np.ndarray]]  # By key. An unreadable image has no pixels.

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class ExtractionSummary:
    """What a store holds for one data set. The whole-image region does not count as a box."""

    images: int
    unusable: int
    boxes_per_image: float
    share_without_boxes: float

    def __str__(self) -> str:
        passed_over = f" ({self.unusable:,} passed over)" if self.unusable else ""
        return (
            f"{self.images:,} images{passed_over}, {self.boxes_per_image:.1f} boxes an image, "
            f"{self.share_without_boxes:.1%} with none"
        )


def extract_features(
    dataset: Dataset,
    extractor: RegionExtractor,
    store: FeatureStore | PathLike | None = None,
    *,
    progress: bool = True,
) -> FeatureStore:
    """Extract the images that the store lacks, and return the store.

    A missing or unreadable image is named in a warning and passed over. Without `store`, the one
    in the user's cache folder is used. Imported features are only looked for.
    """
    store = FeatureStore.open(store, extractor.settings)
    if store.settings.imported:
        store.verify(map(store.key_of, dataset))
        _check_imported(dataset, store)
        return store
    lacking = _find_lacking(dataset, store, progress)
    total = sum(map(len, lacking))
    if total:
        logger.info("Extracting the regions of %s images into %s", f"{total:,}", store.path)

    pending: dict[str, Regions] = {}
    written_at = time.monotonic()
    with progress_bar(total, "Extracting", "image", progress) as bar:
        try:
            for group in _ahead(_decoded(lacking)):
                images = {key: image for key, image in group if image.size}
                pending.update(zip(images, extractor.extract(images.values()), strict=True))
                bar.update(len(group))
                if len(pending) >= _SHARD_IMAGES or time.monotonic() > written_at + _SHARD_SECONDS:
                    _flush(pending, store)
                    written_at = time.monotonic()
        finally:
            _flush(pending, store)

    dataset.require_images(unusable=sum(not store.key_of(example) for example in dataset))
    return store


def summarize(dataset: Dataset, store: FeatureStore) -> ExtractionSummary:
    """Count the boxes that the store holds for the images of `dataset`."""
    keys = [store.key_of(example) for example in dataset]
    boxes = np.array([sum(name != WHOLE_IMAGE for name in store.labels(k)) for k in keys if k])
    return ExtractionSummary(
        len(boxes), len(keys) - len(boxes), float(boxes.mean()), float((boxes == 0).mean())
    )


def _check_imported(dataset: Dataset, store: FeatureStore) -> None:
    owners: dict[str, Example] = {}
    lacking = []
    for example in dataset:
        if (key := store.key_of(example)) is None:
            lacking.append(example)
        elif others := {other for other in source_ids(example) if other in store} - {key}:
            raise DatasetError(
                f"{example.name} could have the features {key} or {others.pop()} of {store.path}. "
                "In the caption file, give each image the id of its features and a name to match."
            )
        elif owners.setdefault(key, example).name != example.name:
            raise DatasetError(
                f"{owners[key].name} and {example.name} would both get the features {key} of "
                f"{store.path}. Give each image an id of its own."
            )
    if not dataset.can_spare(len(lacking)):
        raise DatasetError(
            f"{store.path} lacks {len(lacking):,} of the {len(dataset):,} images of "
            f"{dataset.source}, such as {lacking[0].name} with the id {lacking[0].image_id}. Its "
            f"own ids are like {next(iter(store), None)}. Import the features of these images."
        )
    for example in lacking:
        logger.warning("%s has no features in %s. It is passed over.", example.name, store.path)


def _flush(pending: dict[str, Regions], store: FeatureStore) -> None:
    with uninterrupted():
        regions = dict(pending)
        pending.clear()
        store.add(regions)


def _find_lacking(
    dataset: Dataset, store: FeatureStore, progress: bool
) -> list[dict[str, Example]]:
    """Return the images to extract, by key, in chunks."""
    examples: dict[str, Example] = {}
    errors = []
    with progress_bar(len(dataset), "Checking", "image", progress) as bar:
        for example in dataset:
            try:
                examples.setdefault(key := example.key(), example)
                store.verify([key])
            except ImageError as error:
                errors.append(str(error))
            bar.update()
    dataset.require_images(unusable=len(errors))
    for message in errors:
        logger.warning("%s It is passed over.", message)
    # Rounding can depend on the batch, so an interruption must not move the chunks' borders.
    chunks = chunked(examples.items(), IMAGES_AT_ONCE)
    return [{key: one for key, one in chunk if key not in store} for chunk in chunks]


def _decoded(chunks: Iterable[dict[str, Example]]) -> Iterator[Decoded]:
    for chunk in chunks:
        images = ((key, _decode(key, example)) for key, example in chunk.items())
        yield from in_groups(images, IMAGES_AT_ONCE, lambda pair: pair[1].size)


def _decode(key: str, example: Example) -> np.ndarray:
    try:
        image = load_image(example.path)
        if example.key() != key:
            raise ImageError(f"{example.path} changed while the others were extracted.")
    except ImageError as error:
        logger.warning("%s It is passed over.", error)
        return np.zeros(0)
    return image


def _ahead(groups: Iterator[Decoded]) -> Iterator[Decoded]:
    """Yield each group while the next is being decoded."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(lambda: next(groups, []))
        while group := coming.result():
            coming = pool.submit(lambda: next(groups, []))
            yield group
