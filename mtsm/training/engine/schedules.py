"""Learning-rate schedules, and the optimisers that the settings describe."""

from typing import Any

import keras
from keras import ops
from keras.optimizers.schedules import LearningRateSchedule

from mtsm.layers.base import Tensor
from mtsm.settings.groups import ScstSettings, TrainSettings


@keras.saving.register_keras_serializable(package="mtsm")
class EpochDecay(LearningRateSchedule):
    """The MTSM paper's rate: constant within an epoch, and multiplied by `factor` after it.

    Example:

    ```python
    model.compile(optimizer=keras.optimizers.Adam(mtsm.EpochDecay(1e-5, len(batches))))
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
    """Climbs in a straight line for `steps` steps, and then follows `schedule`.

    Example:

    ```python
    mtsm.Warmup(mtsm.EpochDecay(1e-4, len(batches)), steps=100)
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
