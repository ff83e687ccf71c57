import re
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import mtsm
from mtsm.models.keras_private import apply_summed_gradients


def test_the_optimiser_is_left_as_it_was():
    weight, optimizer = keras.Variable([1.0]), keras.optimizers.SGD(0.5)
    apply_summed_gradients(optimizer, [tf.constant([4.0])], [weight])
    assert weight.numpy() == -1
    assert "_all_reduce_sum_gradients" not in vars(optimizer)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (keras.optimizers.Adam, {"beta_1": 0.8, "epsilon": 0.1}),
        (keras.optimizers.AdamW, {"weight_decay": 0.3, "global_clipnorm": 1.0}),
        (keras.optimizers.Adam, {"amsgrad": True, "beta_2": 0.5}),
    ],
)
def test_adam_in_one_op_ends_where_keras_does(kind, options):
    gradients = np.random.default_rng(0).normal(size=(5, 4, 3)).astype("float32")
    ends = []
    for apply in apply_summed_gradients, kind.apply:
        weight, optimizer = keras.Variable(np.ones((4, 3), "float32")), kind(0.1, **options)
        for gradient in gradients:
            apply(optimizer, [tf.constant(gradient)], [weight])
        ends.append([x.numpy() for x in (weight, *optimizer.variables)])
        assert "update_step" not in vars(optimizer)
    for ours, theirs in zip(*ends, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6)


def test_keras_still_has_each_private_name_in_use(tmp_path):
    stores = []

    class Probe(keras.Model):
        def load_own_variables(self, store):
            stores.append(store)

    model, adam = Probe(), keras.optimizers.Adam()
    model.built = True
    model.compile(adam, "mse", metrics=["mae"])
    adam.build([keras.Variable(0.0)])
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
    private = re.compile(r"_compile_(loss|metrics)|_all_reduce|_momentums|_symbolic_build|h5_file")
    package = Path(mtsm.__file__).parent
    users = [path.name for path in package.rglob("*.py") if private.search(path.read_text("utf-8"))]
    assert users == ["keras_private.py"]
