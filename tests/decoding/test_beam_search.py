"""Beam search over a table that gives every prefix its own logits."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from mtsm.decoding.beam_search import beam_search
from mtsm.decoding.constraints import Limits
from tests.decoding.tables import (
    END,
    IMAGES,
    SPECIAL,
    WORDS,
    make_tables,
    repeats,
    score,
    table_model,
)


@tf.function(autograph=False)
def traced_search(tables, beam_size, limits, penalty):
    step, state = table_model(tables, beam_size)
    return beam_search(step, state, tf.constant(IMAGES), beam_size, limits, penalty, SPECIAL)


def search(tables, beam_size, min_length, max_length, penalty, ngram, wanted=0):
    limits = Limits(*map(tf.constant, (min_length, max_length, ngram, wanted)))
    found = traced_search(tf.constant(tables), tf.constant(beam_size), limits, tf.constant(penalty))
    assert found.token_ids.shape == (IMAGES, beam_size, max_length + 1)
    tokens = [[tuple(np.trim_zeros(row, "b")) for row in rows] for rows in found.token_ids.numpy()]
    return tokens, found.scores.numpy()


def ranked(table, captions, penalty):
    return sorted(captions, key=lambda tokens: -score(table, tokens) / len(tokens) ** penalty)


SETTINGS = {
    "seed": st.integers(0, 2**20),
    "min_length": st.integers(0, 3),
    "penalty": st.sampled_from([0.0, 0.6, 1.0, 2.0]),
    "ngram": st.integers(0, 3),
}


@given(**SETTINGS)
def test_a_wide_beam_is_exhaustive_search(seed, min_length, penalty, ngram):
    tables = make_tables(seed)
    lengths = range(min_length, 4)
    every = [(*words, END) for n in lengths for words in itertools.product(WORDS, repeat=n)]
    every = [caption for caption in every if not repeats(caption[:-1], ngram)]
    tokens, scores = search(tables, 45, min_length, 3, penalty, ngram)
    for table, found, found_scores in zip(tables, tokens, scores, strict=True):
        expected, spare = ranked(table, every, penalty), 45 - len(every)
        assert found == expected + [()] * spare
        expected_scores = [score(table, caption) for caption in expected] + [-np.inf] * spare
        np.testing.assert_allclose(found_scores, expected_scores, atol=1e-4)


@pytest.mark.parametrize("beam_size", [1, 2, 3])
@given(**SETTINGS)
def test_a_narrow_beam_is_the_textbook_search(beam_size, seed, min_length, penalty, ngram):
    tables, max_length = make_tables(seed), 6
    tokens, _ = search(tables, beam_size, min_length, max_length, penalty, ngram)
    for table, found in zip(tables, tokens, strict=True):
        beams = [()]
        for length in range(max_length + 1):
            allowed = WORDS * (length < max_length) + (END,) * (length >= min_length)
            frozen = [beam for beam in beams if END in beam]
            longer = [(*beam, token) for beam in beams if END not in beam for token in allowed]
            longer = [beam for beam in longer if not repeats(beam, ngram)]
            beams = ranked(table, frozen + longer, penalty)[:beam_size]
        assert found == beams


def test_a_caption_with_no_word_left_ends_below_its_minimum_length():
    tokens, scores = search(make_tables(0), 2, 5, 6, 0.0, ngram=1)
    assert {tuple(sorted(caption)) for own in tokens for caption in own} == {(END, *WORDS)}
    assert np.isfinite(scores).all()


@pytest.mark.parametrize("wanted", [1, 2])
@given(**SETTINGS | {"penalty": st.sampled_from([-0.5, 0.0, 0.6, 2.0])})
def test_stopping_early_changes_no_wanted_caption(wanted, seed, min_length, penalty, ngram):
    arguments = make_tables(seed), 3, min_length, 6, penalty, ngram
    (tokens, scores), (early, early_scores) = search(*arguments), search(*arguments, wanted)
    assert [own[:wanted] for own in early] == [own[:wanted] for own in tokens]
    np.testing.assert_array_equal(early_scores[:, :wanted], scores[:, :wanted])


@pytest.mark.parametrize("xp", [np, tf], ids=["NumPy", "TensorFlow"])
@pytest.mark.parametrize(("wanted", "steps"), [(0, 31), (1, 1)])
def test_stopping_early_does_not_wait_for_a_beam_that_repeats_itself(xp, wanted, steps):
    as_array, positions = np.asarray if xp is np else tf.constant, []

    def step(token_ids, position, state):
        positions.append(position)
        logits = np.full((2, max(WORDS) + 1), -20, "float32")
        logits[:, WORDS[0]], logits[:, END] = 0, -20 if position else 1
        return as_array(logits), state

    limits, state = Limits(0, 30, 0, wanted), as_array(np.zeros(2))
    found = beam_search(step, state, as_array(np.int32(1)), 2, limits, 0.0, SPECIAL)
    assert len(positions) == steps
    assert np.isfinite(found.scores).tolist() == [[True, not wanted]]


@pytest.mark.parametrize("as_array", [np.asarray, tf.constant])
@pytest.mark.parametrize(("size", "beams"), [(300, 5), (1000, 3), (1000, 20)])
def test_the_likeliest_words_of_a_large_vocabulary_win(as_array, size, beams):
    logits = np.random.default_rng(size).normal(size=(2, size)).astype("float32")
    logits[0, -2:], logits[:, SPECIAL.all] = (9, 8), -np.inf

    def step(token_ids, position, state):
        is_end = np.arange(size, dtype="float32") == END
        return as_array(np.where(int(position), is_end, logits).repeat(beams, 0)), state

    count, limits = as_array(np.int32(2)), Limits(1, 1, 0)
    found = beam_search(step, as_array(np.zeros(2 * beams)), count, beams, limits, 0.0, SPECIAL)
    np.testing.assert_array_equal(found.token_ids[..., 0], np.argsort(-logits)[:, :beams])
