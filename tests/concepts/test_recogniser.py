"""Probabilities, hints and keywords, against a softmax that is summed by hand."""

import numpy as np
import pytest
import scipy.special
import tensorflow as tf

from mtsm.concepts.recogniser import Recogniser
from mtsm.concepts.recognition import Recognition, keywords_of
from tests.concepts.toys import looking_like, recogniser_of

NAMES = ["setter", "poodle", "cat", "tomato", "kitchen"]
TOY = recogniser_of(dict(zip(NAMES, np.eye(5), strict=True)))


def seen(*shares):
    return Recognition(TOY, looking_like(shares))


def test_a_broader_term_gathers_its_kinds():
    embedding = np.float32([0.45, 0.44, 0.43, 0.42, 0.445])
    shares = scipy.special.softmax(100 * embedding.astype(float))
    found = dict(zip(TOY.names, TOY.probabilities(embedding[None])[0][0], strict=True))
    assert [found[name] for name in NAMES] == pytest.approx(shares, abs=1e-4)
    assert found["dog"] == pytest.approx(shares[:2].sum(), abs=1e-4)
    assert found["animal"] == pytest.approx(shares[:3].sum(), abs=1e-4)


@pytest.mark.parametrize(
    ("shares", "hints", "keywords"),
    [
        ((0.9, 0.04, 0.02, 0.02, 0.02), ("setter",), ["setter", "dog", "animal"]),
        ((0.48, 0.46, 0.02, 0.02, 0.02), ("dog",), ["dog", "animal"]),
        ((0.01, 0.01, 0.4, 0.03, 0.55), ("kitchen",), []),
        ((0.01, 0.01, 0.01, 0.01, 0.96), ("kitchen",), ["kitchen", "room"]),
        ((0.13, 0.13, 0.24, 0.25, 0.25), (), []),
    ],
)
def test_an_unsure_breed_is_a_sure_dog(shares, hints, keywords):
    recognition = seen(*shares)
    assert recognition.hints == hints
    assert list(keywords_of(recognition.concepts())) == keywords


def test_a_captions_noun_is_a_second_witness_unless_it_only_repeats_a_hint():
    recognition = seen(0.001, 0.001, 0.8, 0.197, 0.001)
    cat, tomato, poodle = recognition.nouns("A cat, a tomato and a poodle.")
    named = scipy.special.expit(scipy.special.logit([0.8, 0.197, 0.001]) + 3)
    supports = [cat.support, tomato.support, poodle.support]
    assert supports == pytest.approx([(0.8 + named[0]) / 2, *named[1:]], abs=1e-3)
    assert "tomato" not in keywords_of(recognition.concepts())
    keywords = keywords_of(recognition.concepts("A cat, a tomato and a poodle."))
    assert set(keywords) == {"cat", "animal", "tomato", "vegetable", "food"}


def test_a_users_name_wins_and_the_thing_stays_what_it_is():
    recogniser = TOY.with_own(["Felix"], lambda _: [np.eye(5)[2]])
    recognition = Recognition(recogniser, looking_like([0.01, 0.01, 0.9, 0.04, 0.04]))
    assert recognition.hints == ("Felix",)
    assert set(keywords_of(recognition.concepts())) == {"Felix", "cat", "animal"}


@pytest.mark.parametrize(
    ("name", "hint", "keywords"),
    [
        ("Setter", "Setter", {"Setter", "dog", "animal"}),
        ("setter", "setter", {"setter", "dog", "animal"}),
        ("Dog", "setter", {"setter", "Dog", "animal"}),
    ],
)
def test_a_users_name_that_the_tree_has_takes_nothing_away(name, hint, keywords):
    recogniser = TOY.with_own([name], lambda _: [np.eye(5)[0]])
    recognition = Recognition(recogniser, looking_like([0.9, 0.04, 0.02, 0.02, 0.02]))
    assert recognition.hints == (hint,)
    assert set(keywords_of(recognition.concepts())) == keywords


def test_a_graph_gives_the_shipped_recognisers_probabilities_and_hints():
    recogniser, random = Recogniser.shipped(), np.random.default_rng(0)
    facets = np.array([entry.facet for entry in recogniser.entries])
    pairs = [random.choice(np.flatnonzero(facets == x), 40) for x in ("things", "places")]
    mixed, strengths = recogniser.vectors[pairs].sum(axis=0), np.linspace(0, 0.8, 40)[:, None]
    embeddings = np.float32(recogniser.calibration.centre + strengths * (mixed - mixed.mean(0)))

    def recognised(embeddings):
        confidences, _ = recogniser.probabilities(embeddings)
        return confidences, recogniser.hint_indices(confidences)

    expected, hints = recognised(embeddings)
    found = tf.function(recognised)(tf.constant(embeddings))
    np.testing.assert_allclose(found[0], expected, atol=1e-3)
    np.testing.assert_array_equal(found[1], hints)
    assert set((hints >= 0).sum(axis=1)) >= {1, 2}
