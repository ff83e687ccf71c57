"""The self-critical stage: a `SelfCriticalTrainer`, kept in a run folder."""

import logging
from typing import Any

import keras

from mtsm.config import Settings
from mtsm.datasets.dataset import Dataset
from mtsm.features.batches import make_batches
from mtsm.features.store import FeatureStore
from mtsm.files import atomic_path
from mtsm.models.captioner import Captioner
from mtsm.models.loss import CaptionLoss
from mtsm.reward_names import CUSTOM_REWARD
from mtsm.run_folder import SCST, Record, RunFolder
from mtsm.selection import merit
from mtsm.training.monitoring import EpochProgress, SampleCaptions, device_name
from mtsm.training.rewards import Reward
from mtsm.training.run_keeper import RunKeeper
from mtsm.training.schedules import make_scst_optimizer
from mtsm.training.self_critical_trainer import SelfCriticalTrainer
from mtsm.training.validation import ValidationLoss, ValidationScores

logger = logging.getLogger(__name__)


def set_aside(run: RunFolder, settings: Settings) -> None:
    """Copy the run's model to `before_scst`. From then on, the cross-entropy stage is closed."""
    with atomic_path(run.before_scst) as scratch:
        kept = RunFolder(scratch)
        kept.write_model(run.read_model())
        if history := run.read_history():
            kept.write_history(history)
        details = {name: run.read_manifest()[name] for name in ("data", "adapted")}
        kept.write_manifest(settings.override({"scst.epochs": 0}).model_dump(), **details)


def train_self_critical(
    run: RunFolder,
    settings: Settings,
    training: Dataset,
    usable: Dataset,
    store: FeatureStore,
    reward: Reward | None,
    progress: bool,
) -> None:
    """Train from the stage's last checkpoint, or else from `before_scst`.

    `training` is the whole split, which a user's reward indexes. `usable` has the images of both
    splits that have captions and features.
    """
    options = settings.scst
    start = RunFolder(run.before_scst).read_model()
    model = Captioner(
        start.vocabulary, settings.model, settings.decode, dtype=settings.train.precision
    )
    model.set_weights(start.get_weights())
    model.compile(make_scst_optimizer(options), CaptionLoss(settings.train.label_smoothing))
    keeper = RunKeeper(run, settings, SCST)
    if not keeper.resume(model):
        return
    logger.info(
        f"Self-critical training for the reward {options.reward} on "
        f"{usable.splits['train']:,} images, on the {device_name()}."
    )

    validation = usable.split("val") if "val" in usable.splits else None
    callbacks: list[keras.callbacks.Callback] = [
        EpochProgress(progress, "SCST epoch"),
        SampleCaptions(validation or usable, store, run.logs / SCST / "samples"),
    ]
    before: Record = {}
    if validation:
        start.decoding = settings.decode
        scorer = ValidationScores(validation, store, progress)
        before = scorer.measure(start)
        scores = before["val_BLEU-4"], before["val_CIDEr"]
        logger.info("Before SCST: val_BLEU-4 %.1f, val_CIDEr %.1f", *scores)
        size = settings.train.batch_size
        batches = make_batches(validation, store, model.vocabulary, size, shuffle=False)
        callbacks = [scorer, ValidationLoss(batches), *callbacks]
    own: dict[str, Any] = {"optimizer": model.optimizer, "seed": settings.train.seed}
    trainer = SelfCriticalTrainer(model, training, store, options, reward=reward, **own)
    keeper.train(model, trainer.stage(), callbacks)
    reached = max(merit(record, options.reward) for record in keeper.history)
    if options.reward != CUSTOM_REWARD and before and merit(before, options.reward) > reached:
        logger.warning(
            "On the validation split, no SCST epoch has reached the model that SCST started from. "
            "That one is in %s.",
            run.before_scst,
        )
