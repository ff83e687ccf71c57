"""One update of the weights, the same on many devices as on one."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf


def sum_replicas(values: Any) -> Any:
    """Return each tensor's sum over the replicas of the current strategy, if there is one."""
    context = tf.distribute.get_replica_context()
    if context is None or context.num_replicas_in_sync == 1:
        return values
    placed = tf.nest.map_structure(tf.identity, values)  # A graph's input has no device yet.
    return context.all_reduce(tf.distribute.ReduceOp.SUM, placed)


def apply_gradients(
    optimizer: keras.optimizers.Optimizer,
    gradients: Sequence[Any],
    weights: Sequence[keras.Variable],
) -> None:
    """Sum the replicas' gradients, and update the weights.

    Keras sums them last. So it clips each replica's own, and in float16 one replica may skip a step
    that another takes, and leave that one waiting for ever.
    """
    found = {i: tf.convert_to_tensor(one) for i, one in enumerate(gradients) if one is not None}
    summed = sum_replicas(found)
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    methods: dict[str, Any] = {"_all_reduce_sum_gradients": list}
    if type(inner) in (keras.optimizers.Adam, keras.optimizers.AdamW) and not inner.amsgrad:
        methods["update_step"] = functools.partial(_fused_adam_step, inner)
    with _overridden(inner, methods):
        optimizer.apply([summed.get(index) for index in range(len(gradients))], weights)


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
