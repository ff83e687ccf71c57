"""The cross-entropy stage: `model.fit`, kept in a run folder."""

import logging

import keras

from mtsm.config import Settings
from mtsm.datasets.dataset import Dataset
from mtsm.features.batches import make_batches
from mtsm.features.store import FeatureStore
from mtsm.models.captioner import Captioner
from mtsm.models.loss import CaptionLoss
from mtsm.runs import CROSS_ENTROPY, RunFolder
from mtsm.text.vocabulary import Vocabulary
from mtsm.training.checkpoints import Checkpoints
from mtsm.training.monitoring import EpochProgress, SampleCaptions, device_name
from mtsm.training.run_keeper import RunKeeper
from mtsm.training.schedules import make_optimizer
from mtsm.training.validation import ValidationScores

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
    steps = -(-len(training) // options.batch_size)
    model.compile(make_optimizer(options, steps, model), CaptionLoss(options.label_smoothing))
    checkpoints = Checkpoints(run.checkpoints)
    history = checkpoints.restore(model)
    if start is not None and not history:
        model.set_weights(start.get_weights())
    keeper = RunKeeper(run, checkpoints, history, CROSS_ENTROPY, options.patience)
    if not keeper.resume(options.epochs, is_last_stage=not settings.scst.epochs):
        return
    logger.info(
        f"Training {model.count_params():,} parameters on {len(training):,} images, "
        f"{len(training.captions):,} captions and {len(vocabulary.words):,} words, "
        f"on the {device_name()}."
    )

    watched, validation_batches = training, None
    callbacks: list[keras.callbacks.Callback] = []
    if "val" in dataset.splits:
        watched = dataset.split("val")
        validation_batches = make_batches(
            watched, store, vocabulary, options.batch_size, shuffle=False
        )
        callbacks.append(ValidationScores(watched, store, progress))
    else:
        logger.warning("There is no validation split, so the last epoch's model is kept.")
    callbacks += [
        EpochProgress(progress),
        SampleCaptions(watched, store, run.logs / "samples"),
        keeper,
        keras.callbacks.TensorBoard(str(run.logs), write_graph=False),
    ]
    done = len(history)
    model.fit(
        make_batches(
            training, store, vocabulary, options.batch_size, seed=options.seed, initial_epoch=done
        ),
        validation_data=validation_batches,
        initial_epoch=done,
        epochs=options.epochs,
        callbacks=callbacks,
        shuffle=False,  # The batches shuffle themselves.
        verbose=0,
    )
