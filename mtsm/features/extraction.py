"""Fill a feature store with the regions of a data set's images."""

import dataclasses
import functools
import importlib.util
import logging
from collections.abc import Callable, Sequence

import numpy as np

from mtsm.datasets.dataset import Dataset, Example
from mtsm.errors import DatasetError, ImageError, SettingsError
from mtsm.features.filling import Chunk, ShardWriter
from mtsm.features.store import FeatureStore, source_ids
from mtsm.utils.files import PathLike
from mtsm.utils.iteration import chunked
from mtsm.utils.progress import Estimate, progress_bar
from mtsm.vision.regions import IMAGES_AT_ONCE, Extractor, is_box

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class ExtractionSummary:
    """What a store holds for one data set. Whole-image and grid regions are not boxes."""

    images: int
    unusable: int
    boxes_per_image: float
    fraction_without_boxes: float
    detects: bool = True

    def __str__(self) -> str:
        skipped = f" ({self.unusable:,} passed over)" if self.unusable else ""
        if not self.detects:
            return f"{self.images:,} images{skipped}"
        return (
            f"{self.images:,} images{skipped}, {self.boxes_per_image:.1f} boxes an image, "
            f"{self.fraction_without_boxes:.1%} with none"
        )


def extract_features(
    dataset: Dataset,
    extractor: Extractor,
    store: FeatureStore | PathLike | None = None,
    *,
    beam_options: Sequence[str] | None = None,
    progress: bool = True,
) -> FeatureStore:
    """Extract the images that are not yet in the store, and return the store.

    Imported features are only checked, never extracted.

    Args:
        dataset: The images. A missing or unreadable one is named in a warning and skipped.
        extractor: A `RegionExtractor`.
        store: A `FeatureStore` or its folder. By default, the one in the user's cache folder.
        beam_options: With these, such as `["--runner=FlinkRunner"]`, it runs as an Apache Beam
            pipeline, whose workers build their extractors from this one's settings.
        progress: Show progress bars.

    Example:

    ```python
    extractor = mtsm.RegionExtractor.from_preset("mtsm-small")
    store = mtsm.extract_features(dataset, extractor, "features/")
    ```
    """
    run_pipeline = None if beam_options is None else _pipeline(beam_options)
    settings = extractor.store_settings()
    if run_pipeline and settings != extractor.settings:
        raise SettingsError(
            "Beam's workers load the pretrained weights, and this extractor's have been changed. "
            "Extract without a runner."
        )
    store = FeatureStore.open(store, settings)
    if store.settings.imported:
        store.verify(map(store.key_of, dataset))
        _check_imported(dataset, store)
        return store
    store.use_source(extractor.source_digest())
    missing = _find_missing(dataset, store, progress)
    total = sum(map(len, missing))
    if total:
        logger.info("Extracting the regions of %s images into %s", f"{total:,}", store.path)

    if run_pipeline is None:
        writer, estimate = ShardWriter(store), Estimate("The extraction", total)
        with progress_bar(total, "Extracting", "image", progress) as bar:

            def count(images: int) -> None:
                bar.update(images)
                estimate.advance(images)

            try:
                writer.extract(missing, extractor, count)
            finally:
                writer.flush()
    elif total:
        run_pipeline(missing, store)
        store.refresh()
        for chunk in missing:
            for key, example in chunk.items():
                if key not in store:
                    logger.warning("No worker could read %s. It is passed over.", example.path)

    dataset.require_images(unusable=sum(not store.key_of(example) for example in dataset))
    return store


def summarize(dataset: Dataset, store: FeatureStore) -> ExtractionSummary:
    """Count the boxes that the store holds for the images of `dataset`."""
    keys = [store.key_of(example) for example in dataset]
    boxes = np.array([sum(map(is_box, store.labels(key))) for key in keys if key])
    statistics = float(boxes.mean()), float((boxes == 0).mean())
    return ExtractionSummary(len(boxes), len(keys) - len(boxes), *statistics, store.settings.boxes)


def _pipeline(arguments: Sequence[str]) -> Callable[[list[Chunk], FeatureStore], None]:
    if importlib.util.find_spec("apache_beam") is None:
        raise SettingsError('A runner takes the extra `beam`: pip install ".[beam]" in a clone.')
    from mtsm.features import beam_extraction

    options = beam_extraction.parse_options(arguments)
    return functools.partial(beam_extraction.run_pipeline, options=options)


def _check_imported(dataset: Dataset, store: FeatureStore) -> None:
    by_key: dict[str, Example] = {}
    missing = []
    for example in dataset:
        if (key := store.key_of(example)) is None:
            missing.append(example)
        elif others := {other for other in source_ids(example) if other in store} - {key}:
            raise DatasetError(
                f"{example.name} could have the features {key} or {others.pop()} of {store.path}. "
                "In the caption file, give each image the id of its features and a name to match."
            )
        elif by_key.setdefault(key, example).name != example.name:
            raise DatasetError(
                f"{by_key[key].name} and {example.name} would both get the features {key} of "
                f"{store.path}. Give each image an id of its own."
            )
    if not dataset.can_spare(len(missing)):
        raise DatasetError(
            f"{store.path} lacks {len(missing):,} of the {len(dataset):,} images of "
            f"{dataset.source}, such as {missing[0].name} with the id {missing[0].image_id}. Its "
            f"own ids are like {next(iter(store), None)}. Import the features of these images."
        )
    for example in missing:
        logger.warning("%s has no features in %s. It is passed over.", example.name, store.path)


def _find_missing(dataset: Dataset, store: FeatureStore, progress: bool) -> list[Chunk]:
    """Return the images to extract, by key, in chunks."""
    examples: dict[str, Example] = {}
    errors = []
    with progress_bar(len(dataset), "Checking", "image", progress) as bar:
        for example in dataset.in_reading_order():
            try:
                examples.setdefault(key := example.key(), example)
                store.verify([key])
                store.drop_if_misread(key, example.path)
            except ImageError as error:
                errors.append(str(error))
            bar.update()
    dataset.require_images(unusable=len(errors))
    for message in errors:
        logger.warning("%s It is passed over.", message)
    # Rounding can depend on the batch, so resuming must not move the chunk boundaries.
    chunks = chunked(examples.items(), IMAGES_AT_ONCE)
    return [{key: example for key, example in chunk if key not in store} for chunk in chunks]
