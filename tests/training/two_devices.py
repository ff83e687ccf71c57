"""`python two_devices.py DATA RUN OUT KIND`: repeat a run on two logical CPUs, and try `fit`.

Devices can be split only at the start of a process.
"""

import sys
import tempfile

import keras
import numpy as np
import tensorflow as tf

import mtsm
from mtsm.models.fitting.training_step import Execution, Objective, random_state
from mtsm.training.engine.step import ReplicatedStep

cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
dataset, run = mtsm.load_dataset(sys.argv[1]), mtsm.RunFolder(sys.argv[2])
settings, start = run.read_settings(), run.read_model()
mtsm.train(dataset, sys.argv[3], settings, strategy=strategy, progress=False)

store = mtsm.FeatureStore.open(None, settings.features)
batches = mtsm.make_batches(dataset.split("train"), store, start.vocabulary, 17, shuffle=False)


def fitted(strategy, dtype, clip=1.0):
    with strategy.scope():
        model = start.copy(dtype)
        model.compile(keras.optimizers.SGD(0.1, global_clipnorm=clip), metrics=["accuracy"])
    losses = model.fit(batches, epochs=2, verbose=0).history["loss"]
    return np.concatenate([losses, *model.get_weights()], axis=None)


alone = fitted(tf.distribute.get_strategy(), "float32")
np.testing.assert_allclose(fitted(strategy, "float32"), alone, atol=1e-4)
np.testing.assert_allclose(fitted(strategy, "mixed_float16"), alone, atol=1e-2)
unclipped = fitted(tf.distribute.get_strategy(), "float32", clip=None)
assert np.abs(unclipped - alone).max() > 1e-2
np.testing.assert_allclose(fitted(strategy, "float32", clip=None), unclipped, atol=1e-4)

# An overflow on the second replica alone makes both skip the step.
with strategy.scope():
    model = start.copy("mixed_float16")
    model.compile("sgd")
    model.build_optimizer()
bias, specs = model.decoder.embedding.bias, {"features": tf.TensorSpec(())}
objective = Objective(specs, lambda x: 1, lambda x: {"loss": x["features"] * tf.reduce_sum(bias)})
step = ReplicatedStep(model, model.optimizer, objective, Execution(2))
step([{"features": 1.0}, {"features": np.inf}])
for copy in strategy.experimental_local_results(bias.value):
    np.testing.assert_array_equal(copy, start.decoder.embedding.bias)

# Each replica has its own dropout masks. The first one's are those of a single device.
with strategy.scope():
    model = mtsm.Captioner(start.vocabulary, settings.model.model_copy(update={"dropout": 0.5}))
    model.compile("sgd")
    model.build_optimizer()


def masks(batch):
    replica = tf.distribute.get_replica_context().replica_id_in_sync_group
    kept = model.encoder.dropout(tf.ones(20), training=True) > 0
    code = tf.reduce_sum(tf.where(kept, 2.0 ** tf.range(20.0), 0)) * tf.one_hot(replica, 2)
    return {
        "loss": tf.reduce_sum(model.decoder.embedding.bias),
        "first": code[0],
        "second": code[1],
    }


before = random_state(model)[0].numpy()
objective = Objective({"features": tf.TensorSpec(())}, lambda batch: 1, masks)
sums = ReplicatedStep(model, model.optimizer, objective, Execution(2))([{"features": 0.0}] * 2)
kept = keras.layers.Dropout(0.5, seed=int(before[0]))(tf.ones(20), training=True).numpy() > 0
assert sums["first"] == kept @ 2 ** np.arange(20) != sums["second"] > 0, sums
for state in strategy.experimental_local_results(random_state(model)[0].value):
    np.testing.assert_array_equal(state, before + np.array([0, 1]))

if sys.argv[4] == "as on GPUs":  # What such a machine would be given, all at once.
    changes = {"train.precision": "mixed_float16", "train.xla": True, "train.accumulation_steps": 2}
    changes |= {"model.dropout": 0.1, "scst.epochs": 1}
    with tempfile.TemporaryDirectory() as out, strategy.scope():
        history = mtsm.train(dataset, out, settings.override(changes), progress=False)
    for own, theirs in zip(history, run.read_history(), strict=False):
        assert abs(own["val_loss"] - theirs["val_loss"]) < 0.1, (own, theirs)
