"""How a captioning model meets Keras: `compile`, `fit`, `evaluate`, `predict` and `export`."""

import logging
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from mtsm.layers.base import Tensor
from mtsm.models.fitting.bucketing import bucketed, padded
from mtsm.models.fitting.loss import resolve_loss
from mtsm.models.fitting.token_loss import token_loss
from mtsm.models.fitting.training_step import TrainingStep, sum_replicas
from mtsm.models.generation import GenerativeModel
from mtsm.models.inputs import TOKEN_IDS_SPEC, Inputs, training_inputs
from mtsm.models.keras_private import BuiltWithoutData

Logs = dict[str, Tensor]

logger = logging.getLogger(__name__)


class TeacherForcedModel(GenerativeModel, BuiltWithoutData):
    """Derives its targets from its inputs, and hands the loss and metrics real tokens alone."""

    _was_traced = False  # A layer that is still unbuilt then is one that `call` does not use.
    predict_function: Any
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

    def build_layers(self) -> None:
        """Create the weights of a subclass's or a decoder's layers that have not been called."""
        if self._was_traced or (self.built and all(layer.built for layer in self.layers)):
            return
        specs = self._input_specs().items()
        with tf.init_scope(), self.distribute_strategy.scope():
            self({name: keras.KerasTensor(tuple(x.shape), x.dtype.name) for name, x in specs})
        self._was_traced = True

    def build_optimizer(self) -> None:
        """Create the optimiser's variables, so that they can be loaded or traced."""
        self.build_layers()
        if self.optimizer is not None and not self.optimizer.built:
            self.optimizer.build(self.trainable_weights)

    def save_own_variables(self, store: Any) -> None:
        self.build_layers()  # Keras calls this before it saves any layer.
        super().save_own_variables(store)

    def load_own_variables(self, store: Any) -> None:
        self.build_layers()
        super().load_own_variables(store)

    def train_step(self, data: Any) -> Logs:
        return self._measure(data, training=True)

    def test_step(self, data: Any) -> Logs:
        return self._measure(data, training=False)

    def predict_step(self, data: Any) -> Any:
        """Return logits for a batch with `token_ids`, and otherwise what `generate` does."""
        inputs = keras.utils.unpack_x_y_sample_weight(data)[0]
        return super().predict_step(data) if "token_ids" in inputs else self.generate(inputs)

    def make_train_function(self, force: bool = False) -> None:
        if self.train_function is None or force:
            with self.distribute_strategy.scope():
                self.build_optimizer()  # Variables made during a trace would cost a second one.
            super().make_train_function(force)
            self.train_function = self._trace_once(self.train_step, self.train_function)

    def make_test_function(self, force: bool = False) -> None:
        if self.test_function is None or force:
            self.build_layers()
            super().make_test_function(force)
            self.test_function = self._trace_once(self.test_step, self.test_function)

    def make_predict_function(self, force: bool = False) -> None:
        if self.predict_function is not None and not force:
            return
        super().make_predict_function(force)
        traced, local = self.predict_function, self.distribute_strategy.experimental_local_results

        def predict(batches: list[Any]) -> Any:
            if "token_ids" in keras.utils.unpack_x_y_sample_weight(batches[0])[0]:
                return traced(batches)
            # `generate` has a graph of its own. Keras's would fix the settings and the seed.
            shards = [shard for batch in batches for shard in local(batch)]
            found = [self.predict_step(one) for one in shards if len(tf.nest.flatten(one)[0])]
            return tf.nest.map_structure(lambda *parts: tf.concat(parts, axis=0), *found)

        self.predict_function = predict

    def export(
        self,
        filepath: Any,
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        input_signature: Any = None,
        **kwargs: Any,
    ) -> None:
        """As Keras's, from regions and `token_ids` to logits. `mtsm.export` serves captions."""
        logger.warning("This exports logits. For images in and captions out, use `mtsm.export`.")
        specs = self._input_specs()
        # Keras exports only a model that has been called.
        self({name: tf.ones([size or 1 for size in x.shape], x.dtype) for name, x in specs.items()})
        super().export(filepath, format, verbose, input_signature or [specs], **kwargs)

    def _input_specs(self) -> dict[str, tf.TensorSpec]:
        return self.region_specs() | {"token_ids": TOKEN_IDS_SPEC}

    def _trace_once(self, step: Callable[[Any], Logs], keras_function: Any) -> Any:
        """Trace a step for the data set's spec. Keras traces again for each axis that varies."""
        is_plain = not (self.run_eagerly or self.steps_per_execution > 1)
        compiled = tf.function(step, jit_compile=True, autograph=False)

        @tf.function(autograph=False)
        def traced(iterator: tf.data.Iterator) -> Logs:
            data = next(iterator)
            if not self.jit_compile:
                return step(data)
            return compiled(bucketed(training_inputs(data), self.vocabulary.special_ids.pad))

        def function(iterator: Any) -> Any:
            is_local = isinstance(iterator, tf.data.Iterator)  # Not a distributed one.
            return (traced if is_plain and is_local else keras_function)(iterator)

        return function

    def _measure(self, data: Any, training: bool) -> Logs:
        """Take a training step or only measure a batch, and update the metrics."""
        inputs, pad_id = training_inputs(data), self.vocabulary.special_ids.pad
        if tf.distribute.get_strategy().num_replicas_in_sync > 1:  # A shard may be empty.
            inputs = padded(inputs, pad_id, images=1, regions=1, captions=1, length=2)
        observed: list[tuple[Tensor, Tensor]] = []
        objective = token_loss(self, training, observed.append)
        if training:
            sums = TrainingStep(self, self.optimizer, objective)(inputs)
        else:
            sums = sum_replicas(objective.sums(inputs) | {"count": objective.count(inputs)})
        # Weighted by tokens, an epoch's loss does not depend on how it was cut into batches.
        tracker = next(metric for metric in self.metrics if metric.name == "loss")
        tracker.update_state(tf.math.divide_no_nan(sums["loss"], sums["count"]), sums["count"])
        return self.compute_metrics(inputs, *observed[0])
