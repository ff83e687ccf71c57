import re
from pathlib import Path

import keras
import tensorflow as tf

import mtsm
from mtsm.models.keras_private import apply_summed_gradients


def test_the_optimiser_is_left_as_it_was():
    weight, optimizer = keras.Variable([1.0]), keras.optimizers.SGD(0.5)
    apply_summed_gradients(optimizer, [tf.constant([4.0])], [weight])
    assert weight.numpy() == -1
    assert "_all_reduce_sum_gradients" not in vars(optimizer)


def test_keras_still_has_each_private_name_in_use(tmp_path):
    stores = []

    class Probe(keras.Model):
        def load_own_variables(self, store):
            stores.append(store)

    model, adam = Probe(), keras.optimizers.Adam()
    model.built = True
    model.compile(adam, "mse", metrics=["mae"])
    model.save_weights(tmp_path / "probe.weights.h5")
    model.load_weights(tmp_path / "probe.weights.h5")
    used = [
        (model, ["_maybe_symbolic_build", "_compile_loss", "_compile_metrics"]),
        (adam, ["_all_reduce_sum_gradients"]),
        (stores[0], ["h5_file"]),
    ]
    gone = [name for owner, names in used for name in names if not hasattr(owner, name)]
    assert not gone, f"Keras {keras.__version__} lacks {gone}: mend mtsm/models/keras_private.py"


def test_no_other_file_uses_them():
    private = re.compile(r"_compile_(loss|metrics)|_all_reduce|_symbolic_build|h5_file")
    package = Path(mtsm.__file__).parent
    users = [path.name for path in package.rglob("*.py") if private.search(path.read_text("utf-8"))]
    assert users == ["keras_private.py"]
