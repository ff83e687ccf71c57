"""Caption scores and the loss after each epoch."""

from typing import Any

import keras
import tensorflow as tf

from mtsm.datasets.dataset import Dataset, ImageId
from mtsm.evaluation.scoring import quick_scores, references_of
from mtsm.features.store import FeatureStore
from mtsm.models.fitting.callbacks import ScoresCallback
from mtsm.models.fitting.token_loss import token_loss
from mtsm.models.generation import GenerativeModel
from mtsm.runtimes.keras import KerasRuntime


class ValidationScores(ScoresCallback):
    """Adds `val_CIDEr`, `val_BLEU-1` to `val_BLEU-4` and `val_ROUGE-L` to each epoch's logs.

    It needs no Java. `fit` runs it before the callbacks that read them.

    Args:
        dataset: The validation images.
        store: Their regions.
        progress: Show a progress bar.

    Attributes:
        captions: The latest caption of each image id.

    Example:

    ```python
    model = mtsm.Captioner.from_preset("mtsm-small", vocabulary)
    model.compile()
    batches = mtsm.make_batches(dataset.split("train"), store, vocabulary)
    stop = keras.callbacks.EarlyStopping("val_CIDEr", patience=3)
    scores = mtsm.ValidationScores(dataset.split("val"), store)
    model.fit(batches, epochs=2, shuffle=False, callbacks=[stop, scores])
    ```
    """

    def __init__(self, dataset: Dataset, store: FeatureStore, progress: bool = False) -> None:
        super().__init__()
        self.dataset = dataset.filter(lambda example: example.captions)
        self.store, self.progress = store, progress
        self.references = references_of(self.dataset)
        self.captions: dict[ImageId, str] = {}

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs.update(self.measure(self.model))

    def measure(self, model: GenerativeModel) -> dict[str, float]:
        """Return a model's scores."""
        scores = quick_scores(
            KerasRuntime(model),
            self.dataset,
            self.store,
            progress=self.progress,
            references=self.references,
        )
        self.captions = scores.captions
        return {f"val_{name}": value for name, value in scores.items() if value is not None}


class ValidationLoss(keras.callbacks.Callback):
    """Adds `val_loss` to each epoch's logs, in a loop that is not `model.fit`."""

    def __init__(self, batches: tf.data.Dataset) -> None:
        super().__init__()
        self.batches = batches

    def on_train_begin(self, logs: Any = None) -> None:
        # Not `model.evaluate`, which would wait for the other workers.
        specs, count, sums = token_loss(self.model, training=False)
        self.measure = tf.function(
            lambda batch: (sums(batch)["loss"], count(batch)), [specs], autograph=False
        )

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        losses, counts = zip(*map(self.measure, self.batches), strict=True)
        logs["val_loss"] = sum(map(float, losses)) / sum(map(int, counts))
