"""One update of the weights. `model.fit`, `mtsm train` and SCST all take this step."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from mtsm.models.fitting.bucketing import bucketed
from mtsm.models.inputs import Inputs

Sums = dict[str, tf.Tensor]
Gradients = dict[int, tf.Tensor]  # By the index of each weight that the loss depends on.


class Objective(NamedTuple):
    """What a stage minimises: the whole batch's sum of `loss`, divided by its `count`.

    Attributes:
        specs: Of a batch.
        count: Takes some of a batch's images.
        sums: Takes some too, and returns their `loss` and any other sums.
    """

    specs: dict[str, tf.TensorSpec]
    count: Callable[[Inputs], tf.Tensor]
    sums: Callable[[Inputs], Sums]


class Execution(NamedTuple):
    """How a batch is computed, which changes nothing but the rounding and the dropout masks."""

    batch_size: int
    accumulation_steps: int = 1
    xla: bool = False

    def micro_batch_size(self, replicas: int) -> int:
        """Return the most images that one device takes in one forward pass."""
        return -(-self.batch_size // (replicas * self.accumulation_steps))


class TrainingStep:
    """Takes one replica's shard of a batch, and makes the update that the whole batch calls for."""

    def __init__(
        self,
        model: keras.Model,
        optimizer: keras.optimizers.Optimizer,
        objective: Objective,
        execution: Execution | None = None,
    ) -> None:
        self.model, self.optimizer, self.objective = model, optimizer, objective
        self.execution = execution or Execution(batch_size=1)  # The size matters to XLA alone.
        self._compiled = tf.function(self._gradients, jit_compile=True, autograph=False)

    def __call__(self, shard: Inputs) -> Sums:
        """Update the weights, and return the whole batch's sums and `count`."""
        count = sum_replicas(tf.cast(self.objective.count(shard), tf.float32))
        with _own_random_streams(self.model):
            gradients, sums = self._accumulated(shard, count)
        if _inspects_gradients(self.optimizer):
            gradients = _gathered_on_first_replica(gradients)
        weights = self.model.trainable_weights
        self.optimizer.apply([gradients.get(index) for index in range(len(weights))], weights)
        return sum_replicas(sums) | {"count": count}

    def _accumulated(self, shard: Inputs, count: tf.Tensor) -> tuple[Gradients, Sums]:
        steps, pad_id = self.execution.accumulation_steps, self.model.vocabulary.special_ids.pad

        def gradients(micro_batch: Inputs) -> tuple[Gradients, Sums]:
            if not self.execution.xla:
                return self._gradients(micro_batch, count)
            replicas = self.model.distribute_strategy.num_replicas_in_sync
            images = self.execution.micro_batch_size(replicas)
            return self._compiled(bucketed(micro_batch, pad_id, images), count)

        if steps == 1:
            return gradients(shard)
        traced = tf.function(gradients, autograph=False).get_concrete_function(self.objective.specs)

        def add(step: tf.Tensor, totals: Any) -> tuple[tf.Tensor, Any]:
            more = traced({name: x[step::steps] for name, x in shard.items()})
            return step + 1, tf.nest.map_structure(tf.add, totals, more)

        weights, (reached, sums) = self.model.trainable_weights, traced.structured_outputs
        zeros = {i: tf.zeros(weights[i].shape) for i in reached}, dict.fromkeys(sums, tf.zeros(()))
        last = tf.minimum(steps, tf.shape(shard["features"])[0])
        # Not in parallel: accumulation is there to hold one micro-batch's activations at a time.
        return tf.while_loop(lambda step, _: step < last, add, (0, zeros), parallel_iterations=1)[1]

    def _gradients(self, micro_batch: Inputs, count: tf.Tensor) -> tuple[Gradients, Sums]:
        with tf.GradientTape() as tape:
            sums = self.objective.sums(micro_batch)
            loss = self.optimizer.scale_loss(tf.math.divide_no_nan(sums["loss"], count))
        found = tape.gradient(loss, [weight.value for weight in self.model.trainable_weights])
        return {i: tf.convert_to_tensor(x) for i, x in enumerate(found) if x is not None}, sums


def sum_replicas(values: Any) -> Any:
    """Return each tensor's sum over the replicas of the current strategy, if there is one."""
    context = tf.distribute.get_replica_context()
    if context is None or context.num_replicas_in_sync == 1:
        return values
    placed = tf.nest.map_structure(tf.identity, values)  # A graph's input has no device yet.
    return context.all_reduce(tf.distribute.ReduceOp.SUM, placed)


def _inspects_gradients(optimizer: keras.optimizers.Optimizer) -> bool:
    """Say whether it clips them or checks them for overflow, as Keras does before it sums them."""
    clips = optimizer.clipnorm or optimizer.global_clipnorm or optimizer.clipvalue
    return bool(clips) or isinstance(optimizer, keras.optimizers.LossScaleOptimizer)


def _gathered_on_first_replica(gradients: Gradients) -> Gradients:
    """Give the first replica the whole batch's gradients and the others zeros, for the same sum.

    The optimiser then clips the whole batch's gradient. Zero times an overflow is NaN, so in
    float16 all replicas skip the same steps, and none is left waiting for another.
    """
    context = tf.distribute.get_replica_context()
    if context is None or context.num_replicas_in_sync == 1:
        return gradients
    is_first = tf.equal(context.replica_id_in_sync_group, 0)
    return {i: x * tf.cast(is_first, x.dtype) for i, x in sum_replicas(gradients).items()}


def random_state(model: keras.Model) -> list[keras.Variable]:
    """Return each random layer's seed and counter, which are variables but not weights."""
    weights = set(map(id, model.weights))
    return [variable for variable in model.variables if id(variable) not in weights]


@contextlib.contextmanager
def _own_random_streams(model: keras.Model) -> Iterator[None]:
    """Add the replica's number to each seed for a while, so that it draws its own dropout masks."""
    context = tf.distribute.get_replica_context()
    is_alone = context is None or context.num_replicas_in_sync == 1

    def shift(sign: int) -> None:
        for state in () if is_alone else random_state(model):
            state.assign_add(tf.cast([sign * context.replica_id_in_sync_group, 0], state.dtype))

    shift(1)
    yield
    shift(-1)  # Between steps the replicas hold one state, so a checkpoint suits any devices.
