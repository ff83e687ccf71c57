"""What a stage is built from, on the chief and on every other worker alike."""

import logging
from collections.abc import Mapping
from typing import NamedTuple

from mtsm.datasets.dataset import Dataset
from mtsm.errors import DatasetError, SettingsError
from mtsm.features.extraction import extract_features, summarize
from mtsm.features.store import FeatureStore
from mtsm.inference.recognising import with_hints
from mtsm.models.captioner import Captioner
from mtsm.models.fitting.training_step import Execution
from mtsm.models.saving.archive import ModelSpec
from mtsm.settings.groups import Settings
from mtsm.settings.seams import BACKBONES
from mtsm.training.distributed.cluster import Cluster, Order
from mtsm.training.resuming import fingerprint
from mtsm.training.stages.rewards import Reward
from mtsm.vision.region_extractor import RegionExtractor

logger = logging.getLogger(__name__)


class Job(NamedTuple):
    """A run's settings and data, once the features have been extracted.

    Attributes:
        training: The whole split, which a user's reward indexes.
        usable: The images of `train` and `val` that have captions, and features in `store`.
        model_spec: The model's class and tokenizer.
        splits: Those that mtsm chose, which the other workers must follow.
    """

    settings: Settings
    training: Dataset
    usable: Dataset
    store: FeatureStore
    model_spec: ModelSpec
    reward: Reward | None
    splits: Mapping[str, list[str]] = {}

    def new_model(self) -> Captioner:
        """Return the model to train, with fresh weights."""
        settings = self.settings
        groups = {"settings": settings.model.model_dump(), "decoding": settings.decode.model_dump()}
        return self.model_spec.with_config(**groups).build(settings.train.precision)

    def message_for_workers(self, stage: str) -> Order:
        """Return what another worker needs, beside its own copy of the data."""
        return {
            "stage": stage,
            "settings": self.settings.model_dump(),
            "model_spec": self.model_spec,
            "splits": self.splits,
            "fingerprint": fingerprint(self.usable, self.store),
        }

    def validation_batch_size(self, cluster: Cluster) -> int:
        """Return as many images as one device trains on at a time."""
        options = self.settings.train
        execution = Execution(options.batch_size, options.accumulation_steps)
        return execution.micro_batch_size(cluster.replicas.count)


def captioned_splits(dataset: Dataset) -> Dataset:
    """Return the images that training uses: those of `train` and `val` that have captions."""
    return dataset.filter(lambda example: example.split in ("train", "val") and example.captions)


def with_features(
    dataset: Dataset,
    extractor: RegionExtractor,
    store: FeatureStore,
    settings: Settings,
    progress: bool,
) -> Dataset:
    """Extract what the store lacks, and return the images that it then holds, with any hints."""
    width = settings.model.feature_width
    if (found := _feature_width(store, extractor)) and found != width:
        raise SettingsError(f"The features are {found} wide: set model.feature_width={found}.")
    extract_features(dataset, extractor, store, progress=progress)
    logger.info("Regions: %s.", summarize(dataset, store))
    usable = dataset.filter(store.key_of)
    if "train" not in usable.splits:
        raise DatasetError(f"None of the training images of {dataset.source} can be read.")
    if not settings.decode.hints:
        return usable
    return with_hints(usable, settings.features.precision, progress)


def _feature_width(store: FeatureStore, extractor: RegionExtractor) -> int | None:
    """Return the width that the store's features have, or will have once they are extracted."""
    if store.width or store.settings.imported:
        return store.width
    if known := BACKBONES.get(store.settings.backbone):
        return known.width  # No download yet: the images may turn out to be missing.
    extractor.build(None)
    return int(extractor.backbone.width)
