"""The loop of both stages. It drives Keras's callbacks, and can begin in the middle of an epoch."""

import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

import keras

from mtsm.runs.position import Position
from mtsm.utils.signals import uninterrupted

# Takes one step, and returns its metrics and their weight in the epoch's means.
Step = Callable[[], tuple[dict[str, float], float]]


class Stage(NamedTuple):
    """The work of an epoch. `steps(epoch, first)` gives its steps from `first` on."""

    steps_per_epoch: int
    steps: Callable[[int, int], Iterable[Step]]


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
