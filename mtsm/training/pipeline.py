"""From a data set's raw images to a run folder."""

import contextlib
import logging
import os
from collections.abc import Iterator, Mapping
from typing import Any

import filelock

from mtsm.config import Settings, differences
from mtsm.datasets.dataset import Dataset
from mtsm.errors import DatasetError, RunError, SettingsError
from mtsm.features.extraction import extract_features, stored_key, summarize
from mtsm.features.store import FeatureStore
from mtsm.files import is_vacant
from mtsm.presets import DEFAULT_PRESET, get_preset
from mtsm.runs import Record, RunFolder
from mtsm.text.vocabulary import Vocabulary
from mtsm.training.cross_entropy import train_cross_entropy
from mtsm.vision.region_extractor import RegionExtractor

_MAY_CHANGE_ON_RESUME = ("train.epochs", "train.patience")

logger = logging.getLogger(__name__)


def train(
    dataset: Dataset,
    out: str | os.PathLike[str],
    settings: Settings | str = DEFAULT_PRESET,
    *,
    features: FeatureStore | str | os.PathLike[str] | None = None,
    resume: bool = False,
    progress: bool = True,
) -> list[Record]:
    """Extract what the store lacks, train, and return the history. `mtsm.load(out)` is the result.

    Args:
        dataset: With a `train` split, and a `val` split if the best epoch is to be chosen.
        out: The run folder.
        settings: Or the name of a preset.
        features: The store. By default, the one in the user's cache folder.
        resume: Go on from the folder's last checkpoint, if it has one.
        progress: Show progress bars.
    """
    settings = get_preset(settings) if isinstance(settings, str) else settings
    run = RunFolder(out)
    _check_folder(run, settings, resume)
    # What can fail in a second comes before the extraction, which takes hours.
    vocabulary = Vocabulary.build(dataset.split("train").captions, **settings.text.model_dump())
    wanted = dataset.filter(lambda example: example.split in ("train", "val") and example.captions)
    store = FeatureStore.open(features, settings.features)

    with _exclusive(run):
        earlier = run.read_manifest().get("data") if any(run.checkpoints.glob("*")) else None
        run.write_manifest(settings.model_dump(), data=earlier or _locations(dataset, store))
        extract_features(wanted, RegionExtractor(settings.features), store, progress=progress)
        logger.info("Regions: %s.", summarize(wanted, store))
        usable = wanted.filter(lambda example: stored_key(example, store))
        if "train" not in usable.splits:
            raise DatasetError(f"None of the training images of {dataset.source} can be read.")
        width = store[usable[0].key()].features.shape[-1]
        if width != settings.model.feature_width:
            raise SettingsError(f"The features are {width} wide: set model.feature_width={width}.")
        return train_cross_entropy(run, settings, usable, store, vocabulary, progress)


def _check_folder(run: RunFolder, settings: Settings, resume: bool) -> None:
    if is_vacant(run.path):
        return
    if not run.manifest.is_file():
        raise RunError(f"{run.path} holds other files. Choose a new or empty folder with --out.")
    if "data" not in run.read_manifest():
        raise RunError(f"{run.path} holds a model from `mtsm.save`. Choose another --out.")
    if not run.model.exists() and not any(run.checkpoints.glob("epoch-*")):
        return  # It stopped before its first epoch ended, so there is nothing to lose.
    if not resume:
        raise RunError(f"{run.path} holds a run. Continue it with --resume, or change --out.")
    if run.read_history() and not any(run.checkpoints.glob("epoch-*")):
        raise RunError(f"{run.path} has no checkpoint to go on from. Choose another --out.")
    fixed = {k: v for k, v in settings.flatten().items() if k not in _MAY_CHANGE_ON_RESUME}
    if changed := differences(run.read_settings().flatten(), fixed):
        raise SettingsError(
            f"{run.path} has other settings: {'; '.join(changed)}. "
            f"Only {' and '.join(_MAY_CHANGE_ON_RESUME)} can change when a run resumes."
        )


def _locations(dataset: Dataset, store: FeatureStore) -> Mapping[str, Any]:
    """Where the data is, so that `--resume` need not be told again."""
    paths = {"dataset": dataset.source, "images": dataset.image_folder, "features": store.path}
    if dataset.format == "demo":
        paths["dataset"] = None
    return {name: path and str(path.absolute()) for name, path in paths.items()}


@contextlib.contextmanager
def _exclusive(run: RunFolder) -> Iterator[None]:
    run.path.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(run.path / ".lock")
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise RunError(f"Another process is training in {run.path}.") from None
    try:
        yield
    finally:
        lock.release()
