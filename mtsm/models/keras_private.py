"""Every use of a name that Keras does not make public. A test fails if one of them goes."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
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


def apply_summed_gradients(
    optimizer: keras.optimizers.Optimizer,
    gradients: Sequence[Any],
    weights: Sequence[keras.Variable],
) -> None:
    """Update the weights from gradients that are already summed over the replicas."""
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    methods: dict[str, Any] = {"_all_reduce_sum_gradients": list}
    if type(inner) in (keras.optimizers.Adam, keras.optimizers.AdamW) and not inner.amsgrad:
        methods["update_step"] = functools.partial(_fused_adam_step, inner)
    with _overridden(inner, methods):
        optimizer.apply(list(gradients), weights)


def weights_file(store: Any) -> h5py.File | None:
    """Return the file behind the `store` that Keras hands to `load_own_variables`."""
    return getattr(store, "h5_file", None)


def replace_weights_file(store: Any, file: h5py.File) -> None:
    """Make Keras load the remaining layers from another file."""
    store.h5_file = file


def _fused_adam_step(adam: Any, gradient: tf.Tensor, variable: tf.Variable, rate: Any) -> None:
    """Keras's own arithmetic in one kernel, where Keras passes over the weights eleven times."""
    index, step = adam._get_variable_index(variable), adam.iterations + 1
    step, rate, beta_1, beta_2, epsilon = (
        tf.cast(x, variable.dtype) for x in (step, rate, adam.beta_1, adam.beta_2, adam.epsilon)
    )
    tf.raw_ops.ResourceApplyAdam(
        var=variable.handle,
        m=adam._momentums[index].value.handle,
        v=adam._velocities[index].value.handle,
        beta1_power=beta_1**step,
        beta2_power=beta_2**step,
        lr=rate,
        beta1=beta_1,
        beta2=beta_2,
        epsilon=epsilon,
        grad=tf.cast(gradient, variable.dtype),
    )


@contextlib.contextmanager
def _overridden(instance: object, methods: dict[str, Any]) -> Iterator[None]:
    """The optimiser may be the user's, so it keeps its class, and its methods outside a step."""
    added = {name: method for name, method in methods.items() if name not in vars(instance)}
    vars(instance).update(added)
    try:
        yield
    finally:
        for name in added:
            del vars(instance)[name]
