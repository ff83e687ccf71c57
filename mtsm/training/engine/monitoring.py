"""Progress bars, log lines and sample captions during training."""

import logging
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from mtsm.datasets.dataset import Dataset
from mtsm.evaluation.scoring import caption_dataset
from mtsm.features.store import FeatureStore
from mtsm.runtimes.keras import KerasRuntime
from mtsm.training.distributed.cluster import Cluster
from mtsm.utils.progress import Estimate, progress_bar

_SAMPLES = 3
_SHOWN = {
    **dict.fromkeys(["loss", "reward", "baseline", "entropy"], ".3f"),
    "length": ".1f",
    "val_loss": ".3f",
    **dict.fromkeys(["val_BLEU-4", "val_CIDEr"], ".1f"),
}

logger = logging.getLogger(__name__)


def describe_devices(cluster: Cluster) -> str:
    """Return what a run computes on."""
    kind, count = "GPU" if tf.config.get_visible_devices("GPU") else "CPU", cluster.replicas.count
    workers = f" of {cluster.size} workers" if cluster.size > 1 else ""
    return f"{count} {kind}s{workers}" if count > 1 else f"the {kind}"


class EpochProgress(keras.callbacks.Callback):
    """A bar during each epoch and a line after it. Keras's own bar prints to standard output."""

    def __init__(self, enabled: bool, name: str = "Epoch") -> None:
        super().__init__()
        self.enabled, self.name = enabled, name
        self.estimate: Estimate | None = None

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.epochs_left = self.params["epochs"] - epoch
        self.title = f"{self.name} {epoch + 1}/{self.params['epochs']}"
        self.bar = progress_bar(self.params["steps"], self.title, "batch", self.enabled)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self.estimate is None:
            steps = self.epochs_left * self.params["steps"] - batch
            self.estimate = Estimate("Training, without its validation,", steps)
        self.estimate.advance()
        watched = "reward" if "reward" in logs else "loss"
        self.bar.set_postfix({watched: f"{logs[watched]:.3f}"}, refresh=False)
        self.bar.update(batch + 1 - self.bar.n)  # A resumed epoch begins further on.
        if batch + 1 == self.params["steps"]:
            self.bar.close()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.bar.close()
        shown = [f"{name} {logs[name]:{form}}" for name, form in _SHOWN.items() if name in logs]
        logger.info("%s: %s", self.title, ", ".join(shown))


class SampleCaptions(keras.callbacks.Callback):
    """Captions the same few images after each epoch, for the log and for TensorBoard."""

    def __init__(self, dataset: Dataset, store: FeatureStore, log_folder: Path) -> None:
        super().__init__()
        self.dataset, self.store, self.log_folder = dataset.take(_SAMPLES), store, log_folder

    def on_train_begin(self, logs: Any = None) -> None:
        self.writer = tf.summary.create_file_writer(str(self.log_folder))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        captions = caption_dataset(
            KerasRuntime(self.model), self.dataset, self.store, progress=False
        )
        # TensorBoard reads Markdown, where an indented line stays text.
        lines = [
            f"    {' '.join(one.name.split())}: {captions[one.image_id]}" for one in self.dataset
        ]
        logger.info("%s", "\n".join(lines))
        with self.writer.as_default():
            tf.summary.text("samples", "\n".join(lines).encode(errors="replace"), step=epoch)

    def on_train_end(self, logs: Any = None) -> None:
        self.writer.close()
