import keras
import numpy as np
import pytest
import tensorflow as tf

from mtsm.models.keras_private import apply_summed_gradients


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (keras.optimizers.Adam, {"beta_1": 0.8, "epsilon": 1e-3, "global_clipnorm": 0.5}),
        (keras.optimizers.AdamW, {"weight_decay": 0.3, "use_ema": True}),
        (keras.optimizers.Adam, {"amsgrad": True, "beta_2": 0.5}),
        (keras.optimizers.Adam, {"gradient_accumulation_steps": 2}),
    ],
)
def test_the_update_is_the_optimisers_own(kind, options):
    states = []
    for apply in apply_summed_gradients, kind.apply:
        random = np.random.default_rng(0)
        weights = [
            keras.Variable(random.normal(size=shape), dtype="float32") for shape in (3, (2, 4))
        ]
        optimizer = kind(keras.optimizers.schedules.ExponentialDecay(0.1, 1, 0.9), **options)
        for scale in 1, 0.01, 1e-4, 3:
            gradients = [tf.constant(random.normal(0, scale, w.shape), "float32") for w in weights]
            apply(optimizer, gradients, weights)
        assert "update_step" not in vars(optimizer)
        states.append(np.concatenate([x.numpy() for x in weights + optimizer.variables], axis=None))
    np.testing.assert_allclose(*states, rtol=1e-4, atol=1e-6)
