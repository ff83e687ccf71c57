"""Beam search over a table that gives every prefix its own logits."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from mtsm.decoding.beam_search import beam_search
from tests.helpers import log_softmax

SIZE, WORDS, END, IMAGES, PREFIXES = 7, (4, 5, 6), 2, 3, 1009


def make_tables(seed):
    tables = np.random.default_rng(seed).normal(0, 2, (IMAGES, PREFIXES, SIZE))
    tables[..., [0, 1, 3]] += 3  # The forbidden tokens are the likeliest.
    return tables.astype("float32")


@tf.function(autograph=False)
def traced_search(tables, beam_size, *limits):
    def step(token_ids, position, prefixes):
        # The prefix is known through the state alone, which must follow its beam.
        prefixes = (prefixes * SIZE + token_ids) % PREFIXES
        return tf.gather_nd(tables, tf.stack([images, prefixes], axis=1)), prefixes

    images = tf.repeat(tf.range(IMAGES), beam_size)
    return beam_search(step, tf.zeros_like(images), tf.constant(IMAGES), beam_size, *limits)


def search(tables, beam_size, min_length, max_length, penalty):
    found = traced_search(*map(tf.constant, (tables, beam_size, min_length, max_length, penalty)))
    assert found.token_ids.shape == (IMAGES, beam_size, max_length + 1)
    tokens = [[tuple(np.trim_zeros(row, "b")) for row in rows] for rows in found.token_ids.numpy()]
    return tokens, found.scores.numpy()


def score(table, tokens):
    total, prefix = 0.0, 1
    for token in tokens:
        total += log_softmax(table[prefix])[token]
        prefix = (prefix * SIZE + token) % PREFIXES
    return total


def ranked(table, captions, penalty):
    return sorted(captions, key=lambda tokens: -score(table, tokens) / len(tokens) ** penalty)


SETTINGS = {
    "seed": st.integers(0, 2**20),
    "min_length": st.integers(0, 3),
    "penalty": st.sampled_from([0.0, 0.6, 1.0, 2.0]),
}


@given(**SETTINGS)
def test_a_wide_beam_is_exhaustive_search(seed, min_length, penalty):
    tables = make_tables(seed)
    lengths = range(min_length, 4)
    every = [(*words, END) for n in lengths for words in itertools.product(WORDS, repeat=n)]
    tokens, scores = search(tables, 45, min_length, 3, penalty)
    for table, found, found_scores in zip(tables, tokens, scores, strict=True):
        expected, spare = ranked(table, every, penalty), 45 - len(every)
        assert found == expected + [()] * spare
        expected_scores = [score(table, caption) for caption in expected] + [-np.inf] * spare
        np.testing.assert_allclose(found_scores, expected_scores, atol=1e-4)


@pytest.mark.parametrize("beam_size", [1, 2, 3])
@given(**SETTINGS)
def test_a_narrow_beam_is_the_textbook_search(beam_size, seed, min_length, penalty):
    tables, max_length = make_tables(seed), 6
    tokens, _ = search(tables, beam_size, min_length, max_length, penalty)
    for table, found in zip(tables, tokens, strict=True):
        beams = [()]
        for length in range(max_length + 1):
            allowed = WORDS * (length < max_length) + (END,) * (length >= min_length)
            frozen = [beam for beam in beams if END in beam]
            longer = [(*beam, token) for beam in beams if END not in beam for token in allowed]
            beams = ranked(table, frozen + longer, penalty)[:beam_size]
        assert found == beams
