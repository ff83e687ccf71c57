"""The loop of both stages. It drives Keras's callbacks, and can begin in the middle of an epoch."""

import dataclasses
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

import keras

from mtsm.signals import uninterrupted

# Takes one step, and returns its measures and their weight in the epoch's means.
Step = Callable[[], tuple[dict[str, float], float]]


class Stage(NamedTuple):
    """The work of an epoch. `steps(epoch, first)` gives its steps from `first` on."""

    steps_per_epoch: int
    steps: Callable[[int, int], Iterable[Step]]


@dataclasses.dataclass
class Position:
    """How far the current epoch has come: its finished steps, their means and their time."""

    step: int = 0
    means: dict[str, float] = dataclasses.field(default_factory=dict)
    weight: float = 0.0
    seconds: float = 0.0
    learning_rate: float = 0.0  # At the epoch's start.

    def advance(self, measures: dict[str, float], weight: float, seconds: float) -> None:
        """Count one more step."""
        self.step, self.weight = self.step + 1, self.weight + weight
        self.seconds += seconds
        for name, value in measures.items():
            mean = self.means.get(name, 0.0)
            self.means[name] = mean + (value - mean) * weight / self.weight

    def reset(self) -> None:
        """Go to the start of the next epoch."""
        self.step, self.means, self.weight, self.seconds = 0, {}, 0.0, 0.0


def run_epochs(
    model: keras.Model,
    stage: Stage,
    epochs: range,
    callbacks: Iterable[keras.callbacks.Callback],
    position: Position,
) -> None:
    """Train from `position` in the first of `epochs`, and move it with each step."""
    hooks = keras.callbacks.CallbackList(
        list(callbacks), model=model, epochs=epochs.stop, steps=stage.steps_per_epoch
    )
    model.stop_training, logs = False, {}
    hooks.on_train_begin()
    for epoch in epochs:
        hooks.on_epoch_begin(epoch)
        for step in stage.steps(epoch, position.step):
            hooks.on_train_batch_begin(position.step)
            started = time.monotonic()
            with uninterrupted():
                position.advance(*step(), seconds=time.monotonic() - started)
            hooks.on_train_batch_end(position.step - 1, dict(position.means))
            if model.stop_training:
                break
        logs = dict(position.means)
        hooks.on_epoch_end(epoch, logs)
        position.reset()
        if model.stop_training:
            break
    hooks.on_train_end(logs)
