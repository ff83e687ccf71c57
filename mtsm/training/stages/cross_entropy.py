"""The cross-entropy stage, kept in a run folder."""

import functools
import logging
from collections.abc import Iterator

import keras
import tensorflow as tf

from mtsm.features.batches import BatchReader, epoch_order, make_batches
from mtsm.models.captioner import Captioner
from mtsm.models.fitting.loss import CaptionLoss
from mtsm.models.fitting.token_loss import token_loss
from mtsm.models.fitting.training_step import Execution
from mtsm.runs.folder import CROSS_ENTROPY, RunFolder
from mtsm.training.distributed.cluster import Cluster
from mtsm.training.engine.loop import Stage, Step
from mtsm.training.engine.monitoring import EpochProgress, SampleCaptions, describe_devices
from mtsm.training.engine.run_keeper import RunKeeper
from mtsm.training.engine.schedules import make_optimizer
from mtsm.training.engine.step import ReplicatedStep
from mtsm.training.engine.validation import ValidationLoss, ValidationScores
from mtsm.training.fine_tuning import copy_weights
from mtsm.training.job import Job

logger = logging.getLogger(__name__)


def train_cross_entropy(
    run: RunFolder, job: Job, cluster: Cluster, start: Captioner | None, progress: bool
) -> None:
    """Train from the run's last checkpoint, or else from `start`."""
    dataset, store = job.usable, job.store
    with cluster.beginning(lambda: job.message_for_workers(CROSS_ENTROPY)):
        model, stage = build(job, cluster)
    if start is not None:
        copy_weights(start, model)
    keeper = RunKeeper(run, job.settings, CROSS_ENTROPY)
    if not keeper.resume(model):
        return
    shown = dataset.split("train")
    logger.info(
        f"Training {model.count_params():,} parameters on {len(shown):,} images, "
        f"{len(shown.captions):,} captions and {len(model.vocabulary.words):,} words, "
        f"on {describe_devices(cluster)}."
    )

    callbacks: list[keras.callbacks.Callback] = []
    if "val" in dataset.splits:
        shown, size = dataset.split("val"), job.validation_batch_size(cluster)
        batches = make_batches(shown, store, model.vocabulary, size, shuffle=False)
        callbacks += [ValidationLoss(batches), scorer := ValidationScores(shown, store, progress)]
        if run.load_manifest().origin and not keeper.history:
            _set_floor(keeper, scorer, model)
    else:
        logger.warning("There is no validation split, so the last epoch's model is kept.")
    callbacks += [EpochProgress(progress), SampleCaptions(shown, store, run.logs / "samples")]
    keeper.train(model, cluster.lead(model, stage), callbacks)


def _set_floor(keeper: RunKeeper, scorer: ValidationScores, model: Captioner) -> None:
    """Keep the starting model until an epoch is as good. Fine-tuning on little data can do harm."""
    if keeper.position.step and keeper.run.model.exists():  # The first epoch is being resumed.
        model = keeper.run.read_model()
    if (floor := scorer.measure(model).get("val_CIDEr")) is not None:
        logger.info("Before fine-tuning: val_CIDEr %.1f", floor)
        keeper.run.write_model(model)
        keeper.floor = floor


def build(job: Job, cluster: Cluster) -> tuple[Captioner, Stage]:
    """Return an untrained, compiled model and the steps that train it."""
    options, tokenizer = job.settings.train, job.model_spec.tokenizer()
    reader = BatchReader(job.usable.split("train"), job.store, tokenizer, options.batch_size)
    keras.utils.set_random_seed(options.seed)
    with cluster.strategy.scope():
        model = job.new_model()
        optimizer = make_optimizer(options, len(reader), model)
        model.compile(optimizer, CaptionLoss(options.label_smoothing))
        model.build_optimizer()  # Variables made during a trace would cost a second one.
    execution = Execution(options.batch_size, options.accumulation_steps, options.xla)
    update = ReplicatedStep(model, model.optimizer, token_loss(model, training=True), execution)

    def step(shards: list[tf.data.Iterator]) -> tuple[dict[str, float], float]:
        sums = update([next(shard) for shard in shards])
        return {"loss": sums["loss"] / sums["count"]}, sums["count"]

    def steps(epoch: int, first: int) -> Iterator[Step]:
        order = epoch_order(reader.num_images, options.seed, epoch)
        shards = [
            iter(reader.in_order(lambda: order, first, own)) for own in update.replicas.shards
        ]
        return (functools.partial(step, shards) for _ in range(first, len(reader)))

    return model, Stage(len(reader), steps)
