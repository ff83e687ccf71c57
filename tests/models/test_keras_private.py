import re
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import mtsm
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


def test_keras_still_has_each_private_name_in_use(tmp_path):
    stores = []

    class Probe(keras.Model):
        def load_own_variables(self, store):
            stores.append(store)

    model, adam = Probe(), keras.optimizers.Adam()
    model.built = True
    model.compile(adam, "mse", metrics=["mae"])
    adam.build([keras.Variable([1.0])])
    model.save_weights(tmp_path / "probe.weights.h5")
    model.load_weights(tmp_path / "probe.weights.h5")
    used = [
        (model, ["_maybe_symbolic_build", "_compile_loss", "_compile_metrics"]),
        (adam, ["_all_reduce_sum_gradients", "_get_variable_index", "_momentums", "_velocities"]),
        (stores[0], ["h5_file"]),
    ]
    gone = [name for owner, names in used for name in names if not hasattr(owner, name)]
    assert not gone, f"Keras {keras.__version__} lacks {gone}: mend mtsm/models/keras_private.py"


def test_no_other_file_uses_them():
    private = re.compile(r"_compile_(loss|metrics)|_momentums|_all_reduce|_symbolic_build|h5_file")
    package = Path(mtsm.__file__).parent
    users = [path.name for path in package.rglob("*.py") if private.search(path.read_text("utf-8"))]
    assert users == ["keras_private.py"]
