"""Making Keras's own callbacks work beside mtsm's, in whatever order they are listed."""

from typing import Any

import keras

from mtsm.errors import SettingsError
from mtsm.settings.seams import METRICS

_SET_THE_RATE = keras.callbacks.LearningRateScheduler, keras.callbacks.ReduceLROnPlateau


class ScoresCallback(keras.callbacks.Callback):
    """It adds caption scores to an epoch's logs, so it runs before those that read them."""


def monitors_a_score(callback: keras.callbacks.Callback) -> bool:
    """Say whether it watches a caption score, such as `val_CIDEr`."""
    return getattr(callback, "monitor", None) in {f"val_{name}" for name in METRICS}


def arranged(callbacks: Any, optimizer: keras.optimizers.Optimizer | None) -> Any:
    """Return the callbacks for `fit`, or raise now what one would raise an epoch later."""
    is_wrapped = isinstance(callbacks, keras.callbacks.CallbackList)
    listed = callbacks.callbacks if is_wrapped else keras.tree.flatten(callbacks or [])
    listed.sort(key=lambda callback: not isinstance(callback, ScoresCallback))
    for callback in listed:
        if isinstance(callback, _SET_THE_RATE) and optimizer is not None:
            _require_settable_rate(optimizer, type(callback).__name__)
        if monitors_a_score(callback) and getattr(callback, "mode", None) == "auto":
            callback.mode = "max"  # Keras knows only its own metrics' directions.
    return callbacks if is_wrapped else listed


def _require_settable_rate(optimizer: keras.optimizers.Optimizer, name: str) -> None:
    try:
        optimizer.learning_rate = optimizer.learning_rate
    except TypeError:
        raise SettingsError(
            f"{name} sets the learning rate, and the optimiser has a schedule such as EpochDecay, "
            "which sets it too. Compile with a plain number as the rate, or remove the callback."
        ) from None
