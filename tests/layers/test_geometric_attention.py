import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mtsm.layers import BoxGeometry, GeometricAttention
from tests import numpy_reference
from tests.helpers import random_boxes, randomize


def attend(layer, x, boxes):
    return layer(x[None], boxes[None])[0]


@given(seed=st.integers(0, 2**20), regions=st.integers(1, 7), heads=st.sampled_from([1, 2, 4]))
def test_equals_equation_2(seed, regions, heads):
    random = np.random.default_rng(seed)
    layer = randomize(GeometricAttention(8, heads), seed)
    x, boxes = random.normal(size=(regions, 8)), random_boxes(random, regions)
    theta_g = np.maximum(numpy_reference.theta_g(layer, boxes), 1e-6)
    expected = numpy_reference.self_attention(layer, x, theta_g)
    np.testing.assert_allclose(attend(layer, x, boxes), expected, atol=2e-3)


def test_the_floor_changes_nothing_while_a_row_has_a_live_pair():
    random = np.random.default_rng(0)
    layer = randomize(GeometricAttention(8, 2))
    x, boxes = random.normal(size=(20, 8)), random_boxes(random, 20)
    theta_g = numpy_reference.theta_g(layer, boxes)
    assert 0.2 < (theta_g == 0).mean() < 0.8
    expected = numpy_reference.self_attention(layer, x, theta_g)
    np.testing.assert_allclose(attend(layer, x, boxes), expected, atol=2e-4)


def test_no_pair_starts_dead():
    boxes = random_boxes(np.random.default_rng(0), 30)
    assert numpy_reference.theta_g(GeometricAttention(16, 8), boxes).min() > 0


def test_boxes_without_area_stay_finite():
    boxes = np.array([[[0, 0, 0, 0], [0.5, 0.2, 0.5, 0.9], [0, 0, 1, 1]]], "float32")
    assert np.isfinite(BoxGeometry()(boxes)).all()
