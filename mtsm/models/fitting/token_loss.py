"""The objective of `model.fit` and of the cross-entropy stage."""

from collections.abc import Callable

import keras
import tensorflow as tf

from mtsm.models.fitting.training_step import Objective, Sums
from mtsm.models.inputs import TOKEN_IDS_SPEC, Inputs


def token_loss(
    model: keras.Model,
    training: bool,
    observe: Callable[[tuple[tf.Tensor, tf.Tensor]], object] | None = None,
) -> Objective:
    """Return the compiled loss's mean over real tokens. `observe` gets the targets and logits."""

    def count(batch: Inputs) -> tf.Tensor:
        is_real = batch["token_ids"][..., 1:] != model.vocabulary.special_ids.pad
        return tf.reduce_sum(tf.cast(is_real, tf.float32))

    def sums(batch: Inputs) -> Sums:
        targets, logits = model.teacher_force(batch, training)
        if observe is not None:
            observe((targets, logits))
        # Keras divides a mean by the replicas, as if each had equally many tokens.
        replicas = tf.distribute.get_strategy().num_replicas_in_sync
        mean = replicas * model.compute_loss(batch, targets, logits, training=training)
        return {"loss": mean * count(batch)}

    return Objective(model.training_specs() | {"token_ids": TOKEN_IDS_SPEC}, count, sums)
