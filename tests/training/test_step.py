"""Each way of computing a step, against float32 on one device."""

import functools

import keras
import numpy as np
import pytest

import mtsm
from mtsm.models.fitting.token_loss import token_loss
from mtsm.models.fitting.training_step import Execution
from mtsm.training.engine.step import ReplicatedStep
from tests.helpers import random_inputs, tiny_model

WAYS = [
    pytest.param("mixed_float16", False, 2e-2),
    pytest.param("float32", True, 1e-4, marks=pytest.mark.slow),
    pytest.param("mixed_float16", True, 2e-2, marks=pytest.mark.slow),
]


def small_model(dtype):
    model = tiny_model("mtsm", decoder_layers=1, dropout=0.0, dtype=dtype)
    model.decoding = model.decoding_with(max_length=4)
    optimizer = keras.optimizers.SGD(1.0)  # The weights then move by minus the gradient.
    if dtype == "mixed_float16":
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer, initial_scale=2.0**10)
    model.compile(optimizer)
    model.build_optimizer()
    return model


def gradient_of(model, step):
    before = np.concatenate(model.get_weights(), axis=None)
    step()
    return before - np.concatenate(model.get_weights(), axis=None)


def assert_near(gradient, expected, tolerance):
    assert np.linalg.norm(gradient - expected) < tolerance * np.linalg.norm(expected)


def replicated_step(model, xla=False):
    return ReplicatedStep(model, model.optimizer, token_loss(model, True), Execution(4, xla=xla))


@functools.cache
def cross_entropy_gradient(dtype, xla):
    model = small_model(dtype)
    return gradient_of(model, lambda: replicated_step(model, xla)([random_inputs(0)]))


def scst_gradient(dtype, xla, dataset, store):
    model = small_model(dtype)
    trainer = mtsm.SelfCriticalTrainer(
        model,
        dataset,
        store,
        reward=lambda ids, _: np.sin(ids.sum(1)),
        optimizer=model.optimizer,
        xla=xla,
    )
    return gradient_of(model, lambda: trainer.train_step([3, 0], [1, 2]))


@pytest.mark.parametrize(("dtype", "xla", "tolerance"), WAYS)
def test_cross_entropy(dtype, xla, tolerance):
    expected = cross_entropy_gradient("float32", False)
    assert_near(cross_entropy_gradient(dtype, xla), expected, tolerance)


@pytest.fixture(scope="module")
def scst_expected(colours, store):
    return scst_gradient("float32", False, colours, store)


@pytest.mark.parametrize(("dtype", "xla", "tolerance"), WAYS)
def test_scst(dtype, xla, tolerance, scst_expected, colours, store):
    assert_near(scst_gradient(dtype, xla, colours, store), scst_expected, tolerance)


def test_an_overflow_skips_the_step_and_no_shape_is_traced_again(monkeypatch):
    model, traces = small_model("mixed_float16"), []
    force = model.teacher_force
    monkeypatch.setattr(model, "teacher_force", lambda *a: traces.append(1) or force(*a))
    step = replicated_step(model)
    model.optimizer.dynamic_scale.assign(2.0**30)
    assert not gradient_of(model, lambda: step([random_inputs(0)])).any()
    assert float(model.optimizer.dynamic_scale) == 2.0**29
    model.optimizer.dynamic_scale.assign(2.0**10)
    assert gradient_of(model, lambda: step([random_inputs(1, region_counts=(9, 2))])).any()
    assert len(traces) == 1
