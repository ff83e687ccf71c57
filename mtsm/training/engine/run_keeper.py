"""Keeps the run folder up to date, and decides when to stop."""

import logging
import math
import time
from collections.abc import Iterable
from typing import Any

import keras
import numpy as np

from mtsm.errors import RunError
from mtsm.models.saving import archive
from mtsm.runs.checkpoints import Checkpoints
from mtsm.runs.folder import SCST, Record, RunFolder
from mtsm.runs.position import Position
from mtsm.runs.selection import is_out_of_patience, kept_epoch
from mtsm.settings.groups import Settings
from mtsm.training.engine.loop import Stage, run_epochs
from mtsm.utils.files import quoted
from mtsm.utils.signals import uninterrupted

logger = logging.getLogger(__name__)


class RunKeeper(keras.callbacks.Callback):
    """Saves checkpoints during one stage, and after each epoch the history and any better model.

    Keras's ModelCheckpoint and EarlyStopping forget their best score when a run resumes. Here it
    is read from the history.

    Attributes:
        history: Of this stage.
        position: In the epoch after those.
        floor: The validation score that an epoch must reach for its model to be kept.
    """

    def __init__(self, run: RunFolder, settings: Settings, stage: str) -> None:
        super().__init__()
        self.run, self.settings, self.stage = run, settings, stage
        self.group = "scst" if stage == SCST else "train"
        self.options = getattr(settings, self.group)
        self.checkpoints = Checkpoints(run.scst_checkpoints if stage == SCST else run.checkpoints)
        self.earlier = RunFolder(run.before_scst).read_history() if stage == SCST else []
        self.history: list[Record] = []
        self.position = Position()
        self.floor: float | None = None
        self._saved_step, self._saved_at = 0, time.monotonic()

    def resume(self, model: keras.Model) -> bool:
        """Load the last checkpoint, if there is one, and say whether epochs are left to do."""
        self.history, self.position = self.checkpoints.restore(model)
        self._saved_step = self.position.step
        self.floor = self.history[0].get("floor") if self.history else None
        self.run.write_history([*self.earlier, *self.history])
        if self.history:
            self._replace_lost_model(model)
        done, is_scst = len(self.history), self.stage == SCST
        if done >= self.options.epochs:
            limit = "--scst-epochs" if is_scst else "--epochs"
        elif is_out_of_patience(self.history, self.settings):
            limit = f"{self.group}.patience"
        else:
            if done or self.position.step:
                epoch = "SCST epoch" if is_scst else "epoch"
                logger.info("Resuming at %s %d, batch %d.", epoch, done + 1, self.position.step + 1)
            return True
        if is_scst or not self.settings.scst.epochs:
            logger.info("%s has finished already. Raise %s to continue.", self.run.path, limit)
        return False

    def train(
        self, model: keras.Model, stage: Stage, callbacks: Iterable[keras.callbacks.Callback]
    ) -> None:
        """Run the epochs that are left. `callbacks` come first, and may add to the record."""
        logs = self.run.logs / SCST if self.stage == SCST else self.run.logs
        board = keras.callbacks.TensorBoard(str(logs), write_graph=False)
        epochs = range(len(self.history), self.options.epochs)
        try:
            run_epochs(model, stage, epochs, [*callbacks, self, board], self.position)
        except KeyboardInterrupt:
            with uninterrupted():
                self._save_position()
            raise
        if not kept_epoch(self.history, self.settings)["epoch"]:
            logger.warning(
                "On the validation split, no epoch has reached the model that this stage began "
                "with, so the run keeps that one. Try a lower %s.learning_rate, or more images.",
                self.group,
            )

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if not self.position.step:
            rate = keras.ops.convert_to_numpy(self.model.optimizer.learning_rate)
            self.position.learning_rate = float(rate)
        self._stepped_at = time.monotonic()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._require_finite("The loss", logs["loss"])
        self._stepped_at = time.monotonic()
        if self._stepped_at - self._saved_at >= 60 * self.settings.train.checkpoint_minutes:
            with uninterrupted():
                self._save_position()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._require_finite("The loss", logs.get("val_loss", logs["loss"]))
        self._require_finite_weights()
        record: Record = {"stage": self.stage, "epoch": epoch + 1}
        record |= {name: float(value) for name, value in logs.items()}
        seconds = self.position.seconds + time.monotonic() - self._stepped_at
        record |= {"learning_rate": self.position.learning_rate, "seconds": seconds}
        record |= {} if self.floor is None else {"floor": self.floor}
        with uninterrupted():
            self.history.append(record)
            self.position.reset()
            # The checkpoint commits the epoch: until it is there, a resumed run ends it again.
            if kept_epoch(self.history, self.settings) is record:
                self.run.write_model(self.model)
            self._save()
            self.run.write_history([*self.earlier, *self.history])
        if is_out_of_patience(self.history, self.settings):
            logger.info("Stopping early: no better model for %d epochs.", self.options.patience)
            self.model.stop_training = True

    def _replace_lost_model(self, model: keras.Model) -> None:
        try:
            archive.read_model_spec(self.run.model)
        except (ValueError, FileNotFoundError):
            is_same = kept_epoch(self.history, self.settings) is self.history[-1]
            logger.warning(
                "%s is damaged or missing. The last checkpoint, which is %s, takes its place.",
                self.run.model,
                "the same model" if is_same and not self.position.step else "not the best epoch",
            )
            if self.run.model.exists():
                self.run.model.replace(self.run.model.with_suffix(".damaged"))
            self.run.write_model(model)

    def _save_position(self) -> None:
        if self.position.step != self._saved_step:
            self._require_finite_weights()
            self._save()

    def _save(self) -> None:
        self.checkpoints.save(self.model, self.history, self.position)
        self._saved_step, self._saved_at = self.position.step, time.monotonic()

    def _require_finite_weights(self) -> None:
        # A step's loss is from before its update.
        largest = np.max([np.abs(weight).max() for weight in self.model.get_weights()])
        self._require_finite("A weight", float(largest))

    def _require_finite(self, subject: str, value: float) -> None:
        if not math.isfinite(value):
            start = f" --from {quoted(self.run.before_scst)}" if self.stage == SCST else ""
            raise RunError(
                f"{subject} became {value} in epoch {len(self.history) + 1}. What earlier epochs "
                f"saved is intact. Start a new run{start} with a lower "
                f"{self.group}.learning_rate, or with {self.group}.clip_norm."
            )
