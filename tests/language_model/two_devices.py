"""`python two_devices.py DATASET SETTINGS OUT`: train on two logical CPUs, and then on one."""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

import mtsm

cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
dataset = mtsm.load_dataset(sys.argv[1]).split("train")
settings, weights = mtsm.Settings.model_validate_json(sys.argv[2]), []
for name, strategy in ("two", tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])), ("one", None):
    mtsm.train(dataset, Path(sys.argv[3], name), settings, strategy=strategy, progress=False)
    weights.append(mtsm.load(Path(sys.argv[3], name)).model.get_weights())
assert np.abs(weights[1][1]).max() > 1e-3  # It started at zero.
np.testing.assert_allclose(*(np.concatenate(own, axis=None) for own in weights), atol=1e-4)
