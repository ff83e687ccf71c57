"""Every use of a name that Keras does not make public. A test fails if one of them goes."""

from typing import Any

import h5py
import keras
import tensorflow as tf


class BuiltWithoutData(keras.Model):
    """Under a strategy, `fit` would build on the mean of the replicas' batches of unequal shape."""

    def _maybe_symbolic_build(self, *args: Any, **kwargs: Any) -> None:
        with self.distribute_strategy.scope():
            for part in self._compile_loss, self._compile_metrics:
                if tf.distribute.has_strategy() and part is not None and not part.built:
                    part.build(tf.zeros((1,), tf.int32), tf.zeros((1, len(self.vocabulary))))


def weights_file(store: Any) -> h5py.File | None:
    """Return the file behind the `store` that Keras hands to `load_own_variables`."""
    return getattr(store, "h5_file", None)


def replace_weights_file(store: Any, file: h5py.File) -> None:
    """Make Keras load the remaining layers from another file."""
    store.h5_file = file
