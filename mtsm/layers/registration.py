"""Telling Keras of the classes that are built on these layers, without importing them."""

from typing import Any, NamedTuple

import keras

from mtsm.settings.seams import KERAS_CLASSES, resolve


class _Deferred(NamedTuple):
    """Stands in Keras's registry until the class's own module registers it."""

    target: str

    def from_config(self, config: dict[str, Any]) -> Any:
        return resolve(self.target).from_config(config)


def register_deferred() -> None:
    """Let a `.keras` file name classes that need TensorFlow, or that import these layers."""
    for target in KERAS_CLASSES:
        name = target.partition(":")[2]
        keras.saving.get_custom_objects().setdefault(f"mtsm>{name}", _Deferred(target))
