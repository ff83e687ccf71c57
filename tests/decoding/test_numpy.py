"""The search gives the same tokens over NumPy as over TensorFlow."""

import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from mtsm.decoding import numpy_ops
from mtsm.decoding.beam_search import beam_search
from mtsm.decoding.constraints import Limits
from mtsm.decoding.sampling import Sampler, sample
from mtsm.text.prefixes import Prefixes
from tests.decoding.tables import IMAGES, PREFIXES, SIZE, SPECIAL, make_tables, table_model

MAX_LENGTH = 5
FIRST_WORDS = Prefixes(
    np.array([[4, 5], [6, 0], [0, 0]], "int32"),
    np.array([2, 1, 0], "int32"),
    np.arange(SIZE) != np.array([[4], [5], [0]]),
    np.arange(SIZE) > 4,
)
LIMITS = st.builds(
    Limits,
    st.integers(0, 3),
    st.just(MAX_LENGTH),
    st.integers(0, 3),
    st.integers(0, 2),
    st.sampled_from([None, FIRST_WORDS]),
    st.sampled_from([None, np.ones(SIZE, bool)]),
    st.none(),
    st.sampled_from([None, np.arange(SIZE, dtype=np.int32) % 3]),
)


def assert_agree(search, tables, rows, *arguments):
    images = np.arange(IMAGES).repeat(rows)

    def step(token_ids, position, prefixes):
        prefixes = (prefixes * SIZE + token_ids) % PREFIXES
        return tables[images, prefixes], prefixes

    def as_tensor(x):
        return x if x is None or x is SPECIAL else tf.nest.map_structure(constant, x)

    def constant(x):
        return None if x is None else tf.constant(x)

    found = search(step, np.zeros_like(images), np.int32(IMAGES), rows, *arguments)
    in_graph = map(as_tensor, (IMAGES, rows, *arguments))
    expected = search(*table_model(tables, rows), *in_graph)
    assert (type(found.scores), found.scores.dtype) == (np.ndarray, "float32")
    np.testing.assert_array_equal(found.token_ids, expected.token_ids)
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-4)


@given(st.integers(0, 2**20), st.sampled_from([1, 3, 20]), LIMITS, st.sampled_from([0.0, 0.6]))
def test_beam_search(seed, beams, limits, penalty):
    assert_agree(beam_search, make_tables(seed), beams, limits, penalty, SPECIAL)


@given(st.integers(0, 2**20), LIMITS, st.sampled_from([0, 2]), st.sampled_from([1.0, 0.7]))
def test_sampling_from_the_same_noise(seed, limits, top_k, top_p):
    noise = np.random.default_rng(seed).random((IMAGES, 4, MAX_LENGTH + 1), "float32")
    sampler = Sampler(np.zeros(2, "int32"), 1.5, top_k, top_p)
    assert_agree(sample, make_tables(seed), 4, limits, sampler, SPECIAL, 1, noise)


@given(st.integers(0, 2**20), st.integers(1, 30))
def test_top_k_breaks_ties_as_tensorflow_does(seed, k):
    x = np.random.default_rng(seed).choice([-np.inf, -np.inf, 0, 1], (4, 30)).astype("float32")
    for found, expected in zip(numpy_ops.math.top_k(x, k), tf.math.top_k(x, k), strict=True):
        np.testing.assert_array_equal(found, expected)
