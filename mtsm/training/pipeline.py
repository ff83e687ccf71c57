"""From a data set's raw images to a run folder."""

import contextlib
import hashlib
import json
import logging
import os
from collections.abc import Iterator
from typing import Any

import filelock

from mtsm.config import Settings, differences
from mtsm.datasets.dataset import Dataset
from mtsm.errors import DatasetError, ImageError, RunError, SettingsError
from mtsm.features.extraction import extract_features, stored_key, summarize
from mtsm.features.store import FeatureStore
from mtsm.files import is_vacant
from mtsm.presets import DEFAULT_PRESET, get_preset
from mtsm.runs import Record, RunFolder
from mtsm.text.vocabulary import Vocabulary
from mtsm.training.checkpoints import Checkpoints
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
        logger.info("The run folder is %s", run.path)
        data = _describe_data(wanted, store)
        if Checkpoints(run.checkpoints).exist():
            _check_data(run, data)
        run.write_manifest(settings.model_dump(), data=data)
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
    has_checkpoint = Checkpoints(run.checkpoints).exist()
    if not run.model.exists() and not has_checkpoint:
        return  # It stopped before its first epoch ended, so there is nothing to lose.
    if not resume:
        raise RunError(f"{run.path} holds a run. Continue it with --resume, or change --out.")
    # An empty history means that the first epoch saved its model but not yet its checkpoint.
    if not has_checkpoint and (not run.history.exists() or run.read_history()):
        raise RunError(f"{run.path} has no checkpoint to go on from. Choose another --out.")
    if settings.train.epochs < (done := len(run.read_history())):
        raise SettingsError(f"{run.path} has done {done} epochs: --epochs cannot be lower.")
    fixed = {k: v for k, v in settings.flatten().items() if k not in _MAY_CHANGE_ON_RESUME}
    if changed := differences(run.read_settings().flatten(), fixed):
        raise SettingsError(
            f"{run.path} has other settings: {'; '.join(changed)}. "
            f"Only {' and '.join(_MAY_CHANGE_ON_RESUME)} can change when a run resumes."
        )


def _describe_data(dataset: Dataset, store: FeatureStore) -> dict[str, Any]:
    """Say where the data is, so that `--resume` need not be told again, and what it is."""
    digest = hashlib.sha256()
    for example in dataset:
        with contextlib.suppress(ImageError):  # Extraction names it.
            digest.update(json.dumps([example.split, example.key(), example.captions]).encode())
    source = None if dataset.format == "demo" else dataset.source
    paths = {"dataset": source, "images": dataset.image_folder, "features": store.path}
    locations = {name: path and str(path.absolute()) for name, path in paths.items()}
    return locations | {"fingerprint": digest.hexdigest()}


def _check_data(run: RunFolder, data: dict[str, Any]) -> None:
    if run.read_manifest()["data"].get("fingerprint") != data["fingerprint"]:
        raise RunError(
            f"{run.path} was trained on other images or captions; an image that was added, "
            "removed or repaired counts. Resume with the data as it was, or change --out."
        )


@contextlib.contextmanager
def _exclusive(run: RunFolder) -> Iterator[None]:
    run.path.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(run.path / ".lock")
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise RunError(f"Another process is training in {run.path}. Change --out.") from None
    try:
        yield
    finally:
        lock.release()
