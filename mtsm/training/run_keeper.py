"""Keeps the run folder up to date, and decides when to stop."""

import logging
import math
import time
from collections.abc import Sequence
from typing import Any

import keras

from mtsm.errors import RunError
from mtsm.reward_names import CUSTOM_REWARD, parse_reward
from mtsm.runs import SCST, Record, RunFolder
from mtsm.training.checkpoints import Checkpoints

logger = logging.getLogger(__name__)


class RunKeeper(keras.callbacks.Callback):
    """After each epoch, saves the model if it is the best, a checkpoint and the history.

    Keras's ModelCheckpoint and EarlyStopping forget their best score when a run resumes. Here it
    is read from the history.

    Args:
        history: Of this stage. Each epoch is appended to it.
        reward: What the best epoch is chosen by, as `scst.reward` names it.
        earlier: The history of the stage before.
    """

    def __init__(
        self,
        run: RunFolder,
        checkpoints: Checkpoints,
        history: list[Record],
        stage: str,
        patience: int | None,
        reward: str = "cider",
        earlier: Sequence[Record] = (),
    ) -> None:
        super().__init__()
        self.run, self.checkpoints, self.history = run, checkpoints, history
        self.stage, self.patience = stage, patience
        self.reward, self.earlier = reward, earlier

    def resume(self, epochs: int, is_last_stage: bool = True) -> bool:
        """Write the history that the checkpoint gave, and say whether epochs are left to do."""
        self.run.write_history([*self.earlier, *self.history])
        done, is_scst = len(self.history), self.stage == SCST
        if done >= epochs:
            limit = "--scst-epochs" if is_scst else "--epochs"
        elif is_out_of_patience(self.history, self.patience, self.reward):
            limit = "scst.patience" if is_scst else "train.patience"
        else:
            if done:
                logger.info("Resuming after %sepoch %d.", "SCST " * is_scst, done)
            return True
        if is_last_stage:
            logger.info("%s has finished already. Raise %s to go on.", self.run.path, limit)
        return False

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.started = time.monotonic()
        self.learning_rate = float(self.model.optimizer.learning_rate)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._require_finite(logs["loss"])

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._require_finite(logs.get("val_loss", logs["loss"]))
        record: Record = {"stage": self.stage, "epoch": epoch + 1}
        record |= {name: float(value) for name, value in logs.items()}
        record |= {"learning_rate": self.learning_rate, "seconds": time.monotonic() - self.started}
        self.history.append(record)
        # The checkpoint commits the epoch: until it is there, a resumed run does the epoch again.
        if best_epoch(self.history, self.reward) is record:
            self.run.write_model(self.model)
        self.checkpoints.save(self.model, self.history)
        self.run.write_history([*self.earlier, *self.history])
        if is_out_of_patience(self.history, self.patience, self.reward):
            logger.info("Stopping early: no better model for %d epochs.", self.patience)
            self.model.stop_training = True

    def _require_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            group, start = "train", ""
            if self.stage == SCST:
                group, start = "scst", f" --from {self.run.before_scst}"
            raise RunError(
                f"The loss became {loss} in epoch {len(self.history) + 1}. What earlier epochs "
                f"saved is intact. Start a new run{start} with a lower {group}.learning_rate, "
                f"or with {group}.clip_norm."
            )


def merit(record: Record, reward: str = "cider") -> float:
    """Return an epoch's validation scores, weighted as the reward weighs them."""
    if reward == CUSTOM_REWARD:  # It knows the training images alone.
        return float(record.get("reward", 0))
    weights = parse_reward(reward)
    return float(sum(weight * record.get(f"val_{name}", 0) for name, weight in weights.items()))


def best_epoch(history: list[Record], reward: str = "cider") -> Record:
    """Return the epoch with the highest merit, then the lowest validation loss, then the latest."""
    return max(history, key=lambda r: (merit(r, reward), -r.get("val_loss", 0), r["epoch"]))


def is_out_of_patience(history: list[Record], patience: int | None, reward: str = "cider") -> bool:
    """Say whether `patience` epochs have followed the best one."""
    if not history or patience is None:
        return False
    return bool(history[-1]["epoch"] - best_epoch(history, reward)["epoch"] >= patience)
