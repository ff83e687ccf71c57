"""The cross-entropy stage, kept in a run folder."""

import functools
import logging
from collections.abc import Iterator

import keras
import tensorflow as tf

from mtsm.features.batches import BatchReader, epoch_order, make_batches
from mtsm.models.captioner import Captioner
from mtsm.models.loss import CaptionLoss
from mtsm.run_folder import CROSS_ENTROPY, RunFolder
from mtsm.training.cluster import Cluster
from mtsm.training.fine_tuning import copy_weights
from mtsm.training.job import Job
from mtsm.training.learner import Execution, Learner
from mtsm.training.loop import Stage, Step
from mtsm.training.monitoring import EpochProgress, SampleCaptions, describe_devices
from mtsm.training.run_keeper import RunKeeper
from mtsm.training.schedules import make_optimizer
from mtsm.training.token_loss import token_loss
from mtsm.training.validation import ValidationLoss, ValidationScores

logger = logging.getLogger(__name__)


def train_cross_entropy(
    run: RunFolder, job: Job, cluster: Cluster, start: Captioner | None, progress: bool
) -> None:
    """Train from the run's last checkpoint, or else from `start`."""
    dataset, store, vocabulary = job.usable, job.store, job.vocabulary
    with cluster.beginning(lambda: job.order(CROSS_ENTROPY)):
        model, stage = build(job, cluster)
    if start is not None:
        copy_weights(start, model)
    keeper = RunKeeper(run, job.settings, CROSS_ENTROPY)
    if not keeper.resume(model):
        return
    watched = dataset.split("train")
    logger.info(
        f"Training {model.count_params():,} parameters on {len(watched):,} images, "
        f"{len(watched.captions):,} captions and {len(vocabulary.words):,} words, "
        f"on {describe_devices(cluster)}."
    )

    callbacks: list[keras.callbacks.Callback] = []
    if "val" in dataset.splits:
        watched, size = dataset.split("val"), job.validation_batch_size(cluster)
        batches = make_batches(watched, store, vocabulary, size, shuffle=False)
        callbacks += [ValidationLoss(batches), ValidationScores(watched, store, progress)]
    else:
        logger.warning("There is no validation split, so the last epoch's model is kept.")
    callbacks += [EpochProgress(progress), SampleCaptions(watched, store, run.logs / "samples")]
    keeper.train(model, cluster.lead(model, stage), callbacks)


def build(job: Job, cluster: Cluster) -> tuple[Captioner, Stage]:
    """Return an untrained, compiled model and the steps that train it."""
    settings, options = job.settings, job.settings.train
    reader = BatchReader(job.usable.split("train"), job.store, job.vocabulary, options.batch_size)
    keras.utils.set_random_seed(options.seed)
    with cluster.strategy.scope():
        model = Captioner(job.vocabulary, settings.model, settings.decode, dtype=options.precision)
        optimizer = make_optimizer(options, len(reader), model)
        model.compile(optimizer, CaptionLoss(options.label_smoothing))
        model.build_optimizer()  # Variables made during a trace would cost a second one.
    execution = Execution(options.batch_size, options.accumulation_steps, options.xla)
    learn = Learner(model, model.optimizer, token_loss(model, training=True), execution)

    def step(shares: list[tf.data.Iterator]) -> tuple[dict[str, float], float]:
        sums = learn([next(share) for share in shares])
        return {"loss": sums["loss"] / sums["count"]}, sums["count"]

    def steps(epoch: int, first: int) -> Iterator[Step]:
        order = epoch_order(reader.num_images, options.seed, epoch)
        shares = [iter(reader.in_order(lambda: order, first, own)) for own in learn.replicas.shares]
        return (functools.partial(step, shares) for _ in range(first, len(reader)))

    return model, Stage(len(reader), steps)
