"""Learning-rate schedules, and the optimisers that the settings describe."""

from typing import Any

import keras
from keras import ops
from keras.optimizers.schedules import LearningRateSchedule

from mtsm.layers.base import Tensor
from mtsm.settings.groups import ScstSettings, TrainSettings


@keras.saving.register_keras_serializable(package="mtsm")
class EpochDecay(LearningRateSchedule):
    """The MTSM paper's learning rate, which is constant within an epoch and falls after it.

    Args:
        learning_rate: The rate in the first epoch.
        steps_per_epoch: The number of batches in an epoch.
        factor: The rate is multiplied by this after each epoch.

    Example:

    ```python
    schedule = mtsm.EpochDecay(1e-3, steps_per_epoch=100)
    optimizer = keras.optimizers.Adam(schedule)
    [round(float(schedule(step)), 5) for step in (0, 99, 100)]  # [0.001, 0.001, 0.00095]
    ```
    """

    def __init__(self, learning_rate: float, steps_per_epoch: int, factor: float = 0.95) -> None:
        self.learning_rate, self.factor = learning_rate, factor
        self.steps_per_epoch = int(steps_per_epoch)

    def __call__(self, step: Tensor) -> Tensor:
        epoch = ops.cast(step // self.steps_per_epoch, "float32")
        return self.learning_rate * self.factor**epoch

    def get_config(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("learning_rate", "steps_per_epoch", "factor")}


@keras.saving.register_keras_serializable(package="mtsm")
class Warmup(LearningRateSchedule):
    """A learning rate that climbs in a straight line, and then follows another schedule.

    Args:
        schedule: The Keras schedule to follow. Its steps count from the start of training.
        steps: The length of the climb.

    Example:

    ```python
    schedule = mtsm.Warmup(mtsm.EpochDecay(1e-3, steps_per_epoch=100), steps=10)
    [round(float(schedule(step)), 5) for step in (0, 4, 9)]  # [0.0001, 0.0005, 0.001]
    ```
    """

    def __init__(self, schedule: LearningRateSchedule, steps: int) -> None:
        self.schedule, self.steps = schedule, steps

    def __call__(self, step: Tensor) -> Tensor:
        fraction = ops.minimum((ops.cast(step, "float32") + 1) / max(self.steps, 1), 1.0)
        return fraction * self.schedule(ops.maximum(step, self.steps))

    def get_config(self) -> dict[str, Any]:
        return {
            "schedule": keras.optimizers.schedules.serialize(self.schedule),
            "steps": self.steps,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Warmup":
        return cls(keras.optimizers.schedules.deserialize(config["schedule"]), config["steps"])


def make_schedule(settings: TrainSettings, steps_per_epoch: int) -> LearningRateSchedule:
    """Return the rate at each step of a run."""
    total = settings.epochs * steps_per_epoch
    warmup = int(settings.warmup * total)
    if settings.schedule == "linear":
        # The line passes through `learning_rate` where the warm-up ends.
        start = settings.learning_rate * total / (total - warmup)
        return Warmup(keras.optimizers.schedules.PolynomialDecay(start, total, 0.0), warmup)
    return Warmup(EpochDecay(settings.learning_rate, steps_per_epoch, settings.epoch_decay), warmup)


def make_optimizer(
    settings: TrainSettings, steps_per_epoch: int, model: keras.Model
) -> keras.optimizers.Optimizer:
    """Return Adam, which with `weight_decay` is AdamW on the matrices alone."""
    optimizer = keras.optimizers.Adam(
        make_schedule(settings, steps_per_epoch),
        weight_decay=settings.weight_decay or None,
        global_clipnorm=settings.clip_norm,
    )
    optimizer.exclude_from_weight_decay([w for w in model.trainable_weights if w.ndim < 2])
    return optimizer


def make_scst_optimizer(settings: ScstSettings) -> keras.optimizers.Optimizer:
    """Return Adam at a constant rate."""
    return keras.optimizers.Adam(settings.learning_rate, global_clipnorm=settings.clip_norm)
