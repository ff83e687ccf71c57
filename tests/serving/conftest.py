import pytest
import tensorflow as tf

import mtsm


@pytest.fixture(scope="session")
def captioner(trained_run):
    return mtsm.load(trained_run)


@pytest.fixture(scope="session")
def exported(captioner, tmp_path_factory):
    return mtsm.export(captioner, tmp_path_factory.mktemp("models") / "mtsm")


@pytest.fixture(scope="session")
def loaded(exported):
    return tf.saved_model.load(str(exported))
