"""Every use of a name that Keras does not make public. A test fails if one of them goes."""

import functools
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
    # The optimiser may be the user's, so it keeps its class, and its methods outside a step.
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    own: dict[str, Any] = {_REDUCE: list}
    if type(inner).update_step is keras.optimizers.Adam.update_step and not inner.amsgrad:
        own["update_step"] = functools.partial(_fused_adam_step, inner)
    attributes = vars(inner)
    # Each replica comes here, in a thread of its own.
    added = {name: method for name, method in own.items() if name not in attributes}
    attributes |= added
    try:
        optimizer.apply(list(gradients), weights)
    finally:
        for name in added:
            del attributes[name]


def _fused_adam_step(adam: keras.optimizers.Adam, gradient: Any, weight: Any, rate: Any) -> None:
    """Keras's own update, in one op instead of ten that each go through all the weights."""
    index, dtype = adam._get_variable_index(weight), weight.dtype
    step, beta1, beta2, epsilon, rate = (
        keras.ops.cast(x, dtype)
        for x in (adam.iterations + 1, adam.beta_1, adam.beta_2, adam.epsilon, rate)
    )
    tf.raw_ops.ResourceApplyAdam(
        var=weight.handle,
        m=adam._momentums[index].value.handle,
        v=adam._velocities[index].value.handle,
        beta1_power=beta1**step,
        beta2_power=beta2**step,
        lr=rate,
        beta1=beta1,
        beta2=beta2,
        epsilon=epsilon,
        grad=tf.cast(gradient, dtype),
    )


def weights_file(store: Any) -> h5py.File | None:
    """Return the file behind the `store` that Keras hands to `load_own_variables`."""
    return getattr(store, "h5_file", None)


def replace_weights_file(store: Any, file: h5py.File) -> None:
    """Make Keras load the remaining layers from another file."""
    store.h5_file = file
