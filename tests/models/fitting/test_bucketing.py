import numpy as np
import tensorflow as tf

from mtsm.models.fitting.bucketing import bucketed
from tests.helpers import random_inputs, tiny_model


def traced(inputs):
    specs = {name: tf.TensorSpec([None] * x.ndim, x.dtype) for name, x in inputs.items()}
    return tf.function(lambda batch: bucketed(batch, pad_id=0, images=4), [specs], autograph=False)


def test_every_batch_of_coco_falls_in_one_of_a_few_shapes():
    bucket, random, shapes = traced(random_inputs(0)), np.random.default_rng(0), set()
    for _ in range(300):
        images, regions, captions, length = random.integers([1, 10, 5, 17], [5, 65, 8, 54])
        batch = random_inputs(0, [regions] * images)
        padded = bucket(batch | {"token_ids": np.ones((images, captions, length), "int32")})
        assert np.sum(padded["token_ids"]) == images * captions * length
        shapes.add((*padded["region_mask"].shape, *padded["token_ids"].shape[1:]))
    assert shapes == {(4, r, c, n) for r in (16, 32, 64) for c in (5, 10) for n in (32, 64)}


def test_the_padding_changes_no_logit():
    model, inputs = tiny_model(), random_inputs(0)
    padded = traced(inputs)(inputs)
    for own, expected in zip(model.teacher_force(padded), model.teacher_force(inputs), strict=True):
        np.testing.assert_allclose(own, expected, atol=1e-5)
