import keras
import numpy as np
import pytest

from mtsm.settings.groups import TrainSettings
from mtsm.training.engine.schedules import make_optimizer, make_schedule


def rates(steps_per_epoch, **settings):
    schedule = make_schedule(TrainSettings(**settings), steps_per_epoch)
    schedule = keras.optimizers.schedules.deserialize(
        keras.optimizers.schedules.serialize(schedule)
    )
    return [float(schedule(step)) for step in range(settings["epochs"] * steps_per_epoch)]


def test_the_papers_rate_falls_between_epochs_alone():
    expected = np.repeat([1e-5, 0.95e-5, 0.9025e-5], 4)
    np.testing.assert_allclose(rates(4, epochs=3), expected, rtol=1e-6)


def test_the_linear_rate_warms_up_to_its_peak_and_falls_towards_zero():
    found = rates(5, epochs=2, schedule="linear", warmup=0.2, learning_rate=8)
    assert found == pytest.approx([4, 8, 8, 7, 6, 5, 4, 3, 2, 1], rel=1e-5)


def test_weight_decay_spares_biases():
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)])
    model.set_weights([np.ones((2, 2)), np.ones(2)])
    optimizer = make_optimizer(TrainSettings(learning_rate=0.1, weight_decay=0.5), 1, model)
    optimizer.apply([keras.ops.zeros(w.shape) for w in model.weights], model.weights)
    kernel, bias = model.get_weights()
    np.testing.assert_allclose(kernel, 0.95)
    np.testing.assert_array_equal(bias, 1)
