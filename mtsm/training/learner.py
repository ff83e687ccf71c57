"""The graph of a training step, which both stages share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from mtsm.models.bucketing import Batch, bucketed
from mtsm.models.updating import apply_gradients, sum_replicas
from mtsm.training.replicas import Replicas

Sums = dict[str, tf.Tensor]


class Objective(NamedTuple):
    """What a stage minimises: the whole batch's sum of `loss`, divided by its `count`.

    Attributes:
        specs: Of a batch.
        count: Takes some of a batch's images.
        sums: Takes some too, and returns their `loss` and any other sums.
    """

    specs: dict[str, tf.TensorSpec]
    count: Callable[[Batch], tf.Tensor]
    sums: Callable[[Batch], Sums]


class Execution(NamedTuple):
    """How a batch is computed, which changes nothing but the rounding and the dropout masks."""

    batch_size: int
    accumulation_steps: int = 1
    xla: bool = False

    def images_at_once(self, replicas: int) -> int:
        """Return the most images that one device takes in one turn."""
        return -(-self.batch_size // (replicas * self.accumulation_steps))


class Learner:
    """Updates the weights once from a batch that is shared among replicas, and taken in turns."""

    def __init__(
        self,
        model: keras.Model,
        optimizer: keras.optimizers.Optimizer,
        objective: Objective,
        execution: Execution,
    ) -> None:
        self.model, self.optimizer, self.objective = model, optimizer, objective
        self.execution, self.replicas = execution, Replicas(model.distribute_strategy)
        self._step = self.replicas.function(self._learn, objective.specs)
        self._compiled = tf.function(self._gradients, jit_compile=True, autograph=False)

    def __call__(self, shares: Sequence[Batch]) -> dict[str, float]:
        """Take each local replica's images, and return the whole batch's sums and `count`."""
        return {name: float(value) for name, value in self._step(shares)[0].items()}

    def _learn(self, share: Batch) -> Sums:
        count = sum_replicas(tf.cast(self.objective.count(share), tf.float32))
        gradients, sums = self._accumulated(share, count)
        apply_gradients(self.optimizer, gradients, self.model.trainable_weights)
        return sum_replicas(sums) | {"count": count}

    def _accumulated(self, share: Batch, count: tf.Tensor) -> tuple[list[tf.Tensor], Sums]:
        _, turns, xla = self.execution

        def take(part: Batch) -> tuple[list[tf.Tensor], Sums]:
            if not xla:
                return self._gradients(part, count)
            images = self.execution.images_at_once(self.replicas.count)
            return self._compiled(bucketed(part, images), count)

        if turns == 1:
            return take(share)
        take_once_traced = tf.function(take, autograph=False).get_concrete_function(
            self.objective.specs
        )

        def add(turn: tf.Tensor, so_far: Any) -> tuple[tf.Tensor, Any]:
            more = take_once_traced({name: x[turn::turns] for name, x in share.items()})
            return turn + 1, tf.nest.map_structure(tf.add, so_far, more)

        weights, (_, sums) = self.model.trainable_weights, take_once_traced.structured_outputs
        zeros = [tf.zeros(weight.shape) for weight in weights], dict.fromkeys(sums, tf.zeros(()))
        last = tf.minimum(turns, tf.shape(share["features"])[0])
        # One turn's activations at a time is the point.
        return tf.while_loop(lambda turn, _: turn < last, add, (0, zeros), parallel_iterations=1)[1]

    def _gradients(self, part: Batch, count: tf.Tensor) -> tuple[list[tf.Tensor], Sums]:
        with tf.GradientTape() as tape:
            sums = self.objective.sums(part)
            loss = self.optimizer.scale_loss(sums["loss"] / count)
        weights = [weight.value for weight in self.model.trainable_weights]
        gradients = tape.gradient(loss, weights, unconnected_gradients="zero")
        return list(map(tf.convert_to_tensor, gradients)), sums
