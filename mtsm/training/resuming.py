"""What keeps a run folder from being overwritten, or continued as another run."""

import contextlib
import hashlib
import json
import logging
import shutil
from fnmatch import fnmatch

from mtsm.datasets.dataset import Dataset
from mtsm.errors import ImageError, RunError, SettingsError
from mtsm.features.store import FeatureStore, stored_settings
from mtsm.models.saving.archive import ModelSpec
from mtsm.runs.checkpoints import Checkpoints
from mtsm.runs.folder import CROSS_ENTROPY, SCST, RunFolder
from mtsm.runs.manifest import Manifest, TrainingData
from mtsm.settings.as_text import differences
from mtsm.settings.groups import Settings
from mtsm.utils.files import is_vacant

_FREE = ["train.checkpoint_minutes", "train.accumulation_steps", "train.xla", "train.distribute"]
_NEWER = {"resize", "token_merging", "no_loops", "whole_sentences", "hints"}
_SCST_FREE = ["scst.epochs", "scst.patience", "scst.accumulation_steps"]

logger = logging.getLogger(__name__)


def has_state(run: RunFolder) -> bool:
    """Say whether there is a checkpoint, or a finished stage, to resume from."""
    return Checkpoints(run.checkpoints).exist() or run.before_scst.exists()


def without_newer_settings(settings: Settings, run: RunFolder) -> Settings:
    """Let a run that is older than a setting go on without it, whatever its preset now has."""
    stored = run.read_settings()
    for group in "features", "decode":
        own = getattr(stored, group)
        newer = own.model_dump(include=_NEWER - own.model_fields_set)
        settings = settings.override_group(group, newer)
    return settings


def check_folder(run: RunFolder, settings: Settings, resume: bool) -> None:
    """Raise unless training in the folder with these settings loses nothing."""
    if is_vacant(run.path):
        return
    if not run.manifest.is_file():
        others = run.path.glob("[!.]*") if run.path.is_dir() else [run.path]
        if all(stored_settings(path) for path in others):
            return  # Its own --features, which are made first.
        raise RunError(f"{run.path} holds other files. Choose a new or empty folder with --out.")
    if run.load_manifest().data is None:
        raise RunError(f"{run.path} holds a model from `mtsm.save`. Choose another --out.")
    if not run.model.exists() and not has_state(run):
        return  # It stopped before its first epoch ended, so there is nothing to lose.
    if not resume:
        raise RunError(f"{run.path} holds a run. Continue it with --resume, or change --out.")

    in_scst, scst = run.before_scst.exists(), Checkpoints(run.scst_checkpoints)
    can_resume = scst.exist() if in_scst else has_state(run)
    # An empty history means that the first epoch saved its model but not yet its checkpoint.
    has_epochs = not run.history.exists() or run.read_history(SCST if in_scst else None)
    if (has_epochs and not can_resume) or (run.read_history(SCST) and not in_scst):
        raise RunError(
            f"{run.path} has no checkpoint to resume from. Start a new run from it with --from."
        )
    stages = (CROSS_ENTROPY, settings.train, "--epochs"), (SCST, settings.scst, "--scst-epochs")
    for stage, options, flag in stages:
        if options.epochs < (done := len(run.read_history(stage))):
            raise SettingsError(f"{run.path} has done {done} epochs: {flag} cannot be lower.")

    free = _FREE + ([] if in_scst else ["train.epochs", "train.patience"])
    free += _SCST_FREE if scst.has_an_epoch() else ["scst.*"]
    fixed = {k: v for k, v in settings.flatten().items() if not any(fnmatch(k, f) for f in free)}
    if changed := differences(run.read_settings().flatten(), fixed):
        raise SettingsError(
            f"{run.path} has other settings: {changed}. When it resumes, only "
            f"{', '.join(free)} can change. For more, start a new run with another --out."
        )


def restart_changed_scst(run: RunFolder, settings: Settings) -> None:
    """Drop the part of a first SCST epoch that was done with other settings."""
    checkpoints = Checkpoints(run.scst_checkpoints)
    if checkpoints.exist() and not checkpoints.has_an_epoch():
        before, now = run.read_settings().flatten(), settings.flatten()
        if any(now[name] != before[name] for name in now.keys() - _SCST_FREE if "scst." in name):
            logger.info("The scst settings have changed, so its first epoch begins again.")
            shutil.rmtree(run.scst_checkpoints)


def describe_data(dataset: Dataset, store: FeatureStore) -> TrainingData:
    """Return the manifest's account of the data."""
    if store.settings.imported:
        store.verify(map(store.key_of, dataset))  # What is damaged cannot be extracted again.
    source = None if dataset.format == "demo" else dataset.source
    paths = {"dataset": source, "images": dataset.image_folder, "features": store.path}
    return TrainingData(
        **{name: path and path.absolute() for name, path in paths.items()},
        caption_files=tuple(path.absolute() for path in dataset.files),
        options=dict(dataset.options),
        fingerprint=fingerprint(dataset, store),
    )


def fingerprint(dataset: Dataset, store: FeatureStore) -> str:
    """Return a hash of the images, their splits and their captions."""
    digest = hashlib.sha256()
    for example in dataset:
        with contextlib.suppress(ImageError):  # Extraction names it.
            key = store.key_of(example) if store.settings.imported else example.key()
            captions = [dataset.as_written.get(text, text) for text in example.captions]
            digest.update(json.dumps([example.split, key, captions]).encode())
    return digest.hexdigest()


def check_data(run: RunFolder, manifest: Manifest) -> None:
    """Raise if the run has begun on other data."""
    before, now = run.load_manifest().data if has_state(run) else None, manifest.data
    if before and now and before.fingerprint != now.fingerprint:
        raise RunError(
            f"{run.path} was trained on other images or captions; an image that was added, "
            "removed or repaired counts, and so do imported features that are damaged. Resume "
            "with the data as it was, or change --out."
        )


def stored_model_spec(run: RunFolder) -> ModelSpec | None:
    """Return the class and the tokenizer of the state to resume from, if there is one."""
    if run.before_scst.exists():
        return ModelSpec.of(RunFolder(run.before_scst).read_model())
    checkpoints = Checkpoints(run.checkpoints)
    if model_spec := checkpoints.read_model_spec():
        return model_spec
    return ModelSpec.of(run.read_model()) if checkpoints.has_format_1() else None
