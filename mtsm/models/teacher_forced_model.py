"""How a captioning model meets `compile`, `fit` and `evaluate`."""

from collections.abc import Callable, Mapping
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from mtsm.layers.base import Tensor
from mtsm.models.bucketing import bucketed, padded
from mtsm.models.loss import resolve_loss
from mtsm.models.updating import apply_gradients, sum_replicas
from mtsm.text.vocabulary import Vocabulary

Inputs = Mapping[str, Tensor]
Logs = dict[str, Tensor]


class TeacherForcedModel(keras.Model):
    """Derives its targets from its inputs, and hands the loss and metrics real tokens alone."""

    vocabulary: Vocabulary
    train_function: Any
    test_function: Any

    def teacher_force(self, inputs: Inputs, training: bool = False) -> tuple[Tensor, Tensor]:
        """Return target ids (tokens) and the logits that predict them (tokens, vocabulary)."""
        raise NotImplementedError

    def compile(self, optimizer: Any = "adam", loss: Any = None, *args: Any, **kwargs: Any) -> None:
        """As Keras's, with masked cross-entropy unless a loss is given, and no XLA unless asked."""
        # On a GPU Keras would choose XLA, and compile again for every new shape.
        if kwargs.get("jit_compile", "auto") == "auto":
            kwargs["jit_compile"] = False
        super().compile(optimizer, resolve_loss(loss), *args, **kwargs)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        # Keras leaves a loaded model uncompiled when `compile` is overridden.
        self.compile(**keras.saving.deserialize_keras_object(config))
        self.build_optimizer()

    def build_optimizer(self) -> None:
        """Create the optimiser's variables, so that they can be loaded or traced."""
        if self.optimizer is not None and not self.optimizer.built:
            self.optimizer.build(self.trainable_weights)

    def train_step(self, data: Any) -> Logs:
        with tf.GradientTape() as tape:
            loss, logs = self._measure(data, training=True)
            loss = self.optimizer.scale_loss(loss)
        weights = self.trainable_weights
        apply_gradients(self.optimizer, tape.gradient(loss, weights), weights)
        return logs

    def test_step(self, data: Any) -> Logs:
        return self._measure(data, training=False)[1]

    def make_train_function(self, force: bool = False) -> None:
        if self.train_function is None or force:
            with self.distribute_strategy.scope():
                self.build_optimizer()  # Variables made during a trace would cost a second one.
            super().make_train_function(force)
            self.train_function = self._trace_once(self.train_step, self.train_function)

    def make_test_function(self, force: bool = False) -> None:
        if self.test_function is None or force:
            super().make_test_function(force)
            self.test_function = self._trace_once(self.test_step, self.test_function)

    def _maybe_symbolic_build(self, *args: Any, **kwargs: Any) -> None:
        """Under a strategy, Keras would build on the mean of the replicas' unequal batches."""
        with self.distribute_strategy.scope():
            for part in self._compile_loss, self._compile_metrics:
                if tf.distribute.has_strategy() and part is not None and not part.built:
                    part.build(tf.zeros((1,), tf.int32), tf.zeros((1, len(self.vocabulary))))

    def _trace_once(self, step: Callable[[Any], Logs], keras_function: Any) -> Any:
        """Trace a step for the data set's spec. Keras traces again for each axis that varies."""
        is_plain = not (self.run_eagerly or self.steps_per_execution > 1)
        compiled = tf.function(step, jit_compile=True, autograph=False)

        @tf.function(autograph=False)
        def traced(iterator: tf.data.Iterator) -> Logs:
            data = next(iterator)
            return compiled(bucketed(_inputs_of(data))) if self.jit_compile else step(data)

        def function(iterator: Any) -> Any:
            is_local = isinstance(iterator, tf.data.Iterator)  # Not a distributed one.
            return (traced if is_plain and is_local else keras_function)(iterator)

        return function

    def _measure(self, data: Any, training: bool) -> tuple[Tensor, Logs]:
        inputs, replicas = _inputs_of(data), tf.distribute.get_strategy().num_replicas_in_sync
        if replicas > 1:  # A replica's share of the last batch may be empty.
            inputs = padded(inputs, images=1, regions=1, captions=1, length=2)
        targets, logits = self.teacher_force(inputs, training)
        loss = self.compute_loss(inputs, targets, logits, training=training)
        tokens = ops.cast(ops.shape(targets)[0], "float32")
        total = sum_replicas(tokens)
        if replicas > 1:  # Keras gives each replica an equal weight, whatever its tokens.
            loss *= ops.divide_no_nan(replicas * tokens, total)
        # Weighted by tokens, an epoch's loss does not depend on how it was cut into batches.
        tracker = next(metric for metric in self.metrics if metric.name == "loss")
        tracker.update_state(sum_replicas(tf.stop_gradient(loss)), sample_weight=total)
        return loss, self.compute_metrics(inputs, targets, logits)


def _inputs_of(data: Any) -> Inputs:
    inputs, _, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
    if sample_weight is not None:
        raise ValueError("Sample weights are not supported: every real token counts the same.")
    if len(inputs["token_ids"].shape) == 2:  # One caption an image.
        return {**inputs, "token_ids": inputs["token_ids"][:, None]}
    return inputs
