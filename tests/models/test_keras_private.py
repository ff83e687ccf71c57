import re
from pathlib import Path

import keras

import mtsm


def test_keras_still_has_each_private_name_in_use(tmp_path):
    stores = []

    class Probe(keras.Model):
        def load_own_variables(self, store):
            stores.append(store)

    model = Probe()
    model.built = True
    model.compile("adam", "mse", metrics=["mae"])
    model.save_weights(tmp_path / "probe.weights.h5")
    model.load_weights(tmp_path / "probe.weights.h5")
    used = [
        (model, ["_maybe_symbolic_build", "_compile_loss", "_compile_metrics"]),
        (stores[0], ["h5_file"]),
    ]
    gone = [name for owner, names in used for name in names if not hasattr(owner, name)]
    assert not gone, f"Keras {keras.__version__} lacks {gone}: mend mtsm/models/keras_private.py"


def test_no_other_file_uses_them():
    private = re.compile(r"_compile_(loss|metrics)|_all_reduce|_momentums|_symbolic_build|h5_file")
    package = Path(mtsm.__file__).parent
    users = [path.name for path in package.rglob("*.py") if private.search(path.read_text("utf-8"))]
    assert users == ["keras_private.py"]
