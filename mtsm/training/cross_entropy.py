"""The cross-entropy stage: the model's own `train_step`, kept in a run folder."""

import functools
import logging
from collections.abc import Iterator

import keras
import tensorflow as tf

from mtsm.config import Settings
from mtsm.datasets.dataset import Dataset
from mtsm.features.batches import BatchReader, epoch_order, make_batches
from mtsm.features.store import FeatureStore
from mtsm.models.captioner import Captioner
from mtsm.models.loss import CaptionLoss
from mtsm.run_folder import CROSS_ENTROPY, RunFolder
from mtsm.text.vocabulary import Vocabulary
from mtsm.training.fine_tuning import copy_weights
from mtsm.training.loop import Stage, Step
from mtsm.training.monitoring import EpochProgress, SampleCaptions, device_name
from mtsm.training.run_keeper import RunKeeper
from mtsm.training.schedules import make_optimizer
from mtsm.training.validation import ValidationLoss, ValidationScores

logger = logging.getLogger(__name__)


def train_cross_entropy(
    run: RunFolder,
    settings: Settings,
    dataset: Dataset,
    store: FeatureStore,
    vocabulary: Vocabulary,
    start: Captioner | None,
    progress: bool,
) -> None:
    """Train from the run's last checkpoint, or else from `start`.

    Every image of `dataset` has captions, and features in `store`.
    """
    options, training = settings.train, dataset.split("train")
    keras.utils.set_random_seed(options.seed)
    model = Captioner(vocabulary, settings.model, settings.decode, dtype=options.precision)
    reader = BatchReader(training, store, vocabulary, options.batch_size)
    model.compile(make_optimizer(options, len(reader), model), CaptionLoss(options.label_smoothing))
    if start is not None:
        copy_weights(start, model)
    keeper = RunKeeper(run, settings, CROSS_ENTROPY)
    if not keeper.resume(model):
        return
    logger.info(
        f"Training {model.count_params():,} parameters on {len(training):,} images, "
        f"{len(training.captions):,} captions and {len(vocabulary.words):,} words, "
        f"on the {device_name()}."
    )

    watched = training
    callbacks: list[keras.callbacks.Callback] = []
    if "val" in dataset.splits:
        watched = dataset.split("val")
        batches = make_batches(watched, store, vocabulary, options.batch_size, shuffle=False)
        callbacks += [ValidationLoss(batches), ValidationScores(watched, store, progress)]
    else:
        logger.warning("There is no validation split, so the last epoch's model is kept.")
    callbacks += [EpochProgress(progress), SampleCaptions(watched, store, run.logs / "samples")]
    keeper.train(model, _stage(model, reader, options.seed), callbacks)


def _stage(model: Captioner, reader: BatchReader, seed: int) -> Stage:
    model.build_optimizer()  # Variables made during a trace would cost a second one.

    @tf.function(autograph=False)
    def learn(batches: tf.data.Iterator) -> tuple[tf.Tensor, tf.Tensor]:
        batch = next(batches)
        model.reset_metrics()
        return model.train_step(batch)["loss"], tf.math.count_nonzero(batch["token_ids"][..., 1:])

    def step(batches: tf.data.Iterator) -> tuple[dict[str, float], float]:
        loss, tokens = learn(batches)
        return {"loss": float(loss)}, float(tokens)

    def steps(epoch: int, first: int) -> Iterator[Step]:
        order = epoch_order(reader.num_images, seed, epoch)
        batches = iter(reader.in_order(lambda: order, first))
        return (functools.partial(step, batches) for _ in range(first, len(reader)))

    return Stage(len(reader), steps)
