"""The self-critical stage: a `SelfCriticalTrainer`, kept in a run folder."""

import logging
import shutil
from typing import Any

import keras

from mtsm.features.batches import make_batches
from mtsm.models.captioner import Captioner
from mtsm.models.fitting.loss import CaptionLoss
from mtsm.models.saving.archive import ModelSpec
from mtsm.models.tuned_captioner import TunedCaptioner
from mtsm.runs.folder import SCST, Record, RunFolder
from mtsm.runs.selection import selection_score
from mtsm.settings.rewards import CUSTOM_REWARD
from mtsm.training.distributed.cluster import Cluster
from mtsm.training.engine.loop import Stage
from mtsm.training.engine.monitoring import EpochProgress, SampleCaptions, describe_devices
from mtsm.training.engine.run_keeper import RunKeeper
from mtsm.training.engine.schedules import make_scst_optimizer
from mtsm.training.engine.validation import ValidationLoss, ValidationScores
from mtsm.training.job import Job
from mtsm.training.stages.self_critical_trainer import SelfCriticalTrainer
from mtsm.utils.files import atomic_path

logger = logging.getLogger(__name__)


def keep_model_before_scst(run: RunFolder) -> None:
    """Copy the run's model to `before_scst`. From then on, the cross-entropy stage is closed."""
    manifest = run.load_manifest()
    changes = {"settings": manifest.settings.override({"scst.epochs": 0}), "origin": None}
    with atomic_path(run.before_scst) as scratch:
        kept = RunFolder(scratch)
        kept.write_model(run.read_model())
        kept.write_extractor_weights(run.read_extractor_weights())
        if history := run.read_history():
            kept.write_history(history)
        if run.splits.exists():
            shutil.copyfile(run.splits, kept.splits)
        kept.save_manifest(manifest.model_copy(update=changes), run.before_scst)


def train_self_critical(run: RunFolder, job: Job, cluster: Cluster, progress: bool) -> None:
    """Train from the stage's last checkpoint, or else from `before_scst`."""
    settings, options, usable, store = job.settings, job.settings.scst, job.usable, job.store
    start = RunFolder(run.before_scst).read_model()
    job = job._replace(model_spec=ModelSpec.of(start))
    with cluster.beginning(lambda: job.message_for_workers(SCST)):
        model, stage = build(job, cluster)
    model.set_weights(start.get_weights())
    keeper = RunKeeper(run, settings, SCST)
    if not keeper.resume(model):
        return
    logger.info(
        f"Self-critical training for the reward {options.reward} on "
        f"{usable.splits['train']:,} images, on {describe_devices(cluster)}."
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
        shown = (name for name in ("val_BLEU-4", "val_CIDEr") if name in before)
        logger.info("Before SCST: %s", ", ".join(f"{name} {before[name]:.1f}" for name in shown))
        if run.load_manifest().origin and options.reward != CUSTOM_REWARD and not keeper.history:
            keeper.floor = selection_score(before, options.reward)
        size = job.validation_batch_size(cluster)
        batches = make_batches(validation, store, model.vocabulary, size, shuffle=False)
        callbacks = [scorer, ValidationLoss(batches), *callbacks]
    keeper.train(model, cluster.lead(model, stage), callbacks)
    reached = max(selection_score(record, options.reward) for record in keeper.history)
    if (
        options.reward != CUSTOM_REWARD
        and before
        and keeper.floor is None
        and selection_score(before, options.reward) > reached
    ):
        logger.warning(
            "On the validation split, no SCST epoch has reached the model that SCST started from. "
            "That one is in %s.",
            run.before_scst,
        )


def build(job: Job, cluster: Cluster) -> tuple[Captioner, Stage]:
    """Return a compiled model, whose weights are yet to be set, and the steps that train it."""
    settings, shared = job.settings, job.settings.train
    with cluster.strategy.scope():
        model = job.new_model()
        if isinstance(model, TunedCaptioner):
            model.top_blocks.trainable = False  # Before `compile`, so checkpoints have no slots.
        model.compile(make_scst_optimizer(settings.scst), CaptionLoss(shared.label_smoothing))
    own: dict[str, Any] = {"optimizer": model.optimizer, "seed": shared.seed, "xla": shared.xla}
    trainer = SelfCriticalTrainer(
        model, job.training, job.store, settings.scst, reward=job.reward, **own
    )
    return model, trainer.stage()
