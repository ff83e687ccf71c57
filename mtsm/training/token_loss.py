"""The objective of the cross-entropy stage."""

import tensorflow as tf

from mtsm.models.bucketing import Batch
from mtsm.models.captioner import Captioner
from mtsm.training.learner import Objective, Sums


def token_loss(model: Captioner, training: bool) -> Objective:
    """Return the compiled loss's mean over a batch's real tokens."""

    def count(batch: Batch) -> tf.Tensor:
        return tf.math.count_nonzero(batch["token_ids"][..., 1:])

    def sums(batch: Batch) -> Sums:
        return {"loss": tf.reduce_sum(model.loss.call(*model.teacher_force(batch, training)))}

    specs = model.region_specs() | {"token_ids": tf.TensorSpec((None, None, None), tf.int32)}
    return Objective(specs, count, sums)
