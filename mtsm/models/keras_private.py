"""Every use of a name that Keras does not make public. A test fails if one of them goes."""

from collections.abc import Sequence
from typing import Any

import h5py
import keras
import tensorflow as tf

_REDUCE = "_all_reduce_sum_gradients"


class BuiltWithoutData(keras.Model):
    """Under a strategy, `fit` would build on the mean of the replicas' batches of unequal shape."""

    def _maybe_symbolic_build(self, *args: Any, **kwargs: Any) -> None:
        with self.distribute_strategy.scope():
            for part in self._compile_loss, self._compile_metrics:
                if tf.distribute.has_strategy() and part is not None and not part.built:
                    part.build(tf.zeros((1,), tf.int32), tf.zeros((1, len(self.vocabulary))))


def apply_summed_gradients(
    optimizer: keras.optimizers.Optimizer,
    gradients: Sequence[Any],
    weights: Sequence[keras.Variable],
) -> None:
    """Update the weights from gradients that are already summed over the replicas."""
    # The optimiser may be the user's, so it keeps its class, and its method outside a step.
    attributes = vars(getattr(optimizer, "inner_optimizer", optimizer))
    is_first = _REDUCE not in attributes  # Each replica comes here, in a thread of its own.
    attributes[_REDUCE] = list
    try:
        optimizer.apply(list(gradients), weights)
    finally:
        if is_first:
            del attributes[_REDUCE]


def weights_file(store: Any) -> h5py.File | None:
    """Return the file behind the `store` that Keras hands to `load_own_variables`."""
    return getattr(store, "h5_file", None)


def replace_weights_file(store: Any, file: h5py.File) -> None:
    """Make Keras load the remaining layers from another file."""
    store.h5_file = file
