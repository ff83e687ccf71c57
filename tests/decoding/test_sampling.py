import collections

import numpy as np
import pytest
import tensorflow as tf

from mtsm.decoding.constraints import Limits
from mtsm.decoding.sampling import Sampler, sample
from tests.decoding.tables import (
    END,
    IMAGES,
    SPECIAL,
    WORDS,
    logits_after,
    make_tables,
    repeats,
    score,
    table_model,
)

DRAWS, MAX_LENGTH = 10_000, 3
TABLES = make_tables(0)


@tf.function(autograph=False)
def traced(limits, sampler):
    step, state = table_model(TABLES, 1 + DRAWS)
    return sample(
        step, state, tf.constant(IMAGES), tf.constant(1 + DRAWS), limits, sampler, SPECIAL, 1
    )


def distribution(table, tokens, temperature, top_k, top_p, ngram):
    """The probability of every caption that begins with `tokens`."""
    if END in tokens:
        return {tokens: 1.0}
    options = [w for w in WORDS if len(tokens) < MAX_LENGTH and not repeats((*tokens, w), ngram)]
    logits = logits_after(table, tokens).astype("float64")
    options = sorted(options + [END] * bool(tokens), key=lambda t: -logits[t])[: top_k or None]
    weights = np.exp((logits[options] - logits[options[0]]) / temperature)
    while (
        weights[:-1].sum()
        >= top_p * np.exp((logits[options] - logits[options[0]]) / temperature).sum()
    ):
        weights = weights[:-1]
    return {
        caption: weight / weights.sum() * rest
        for token, weight in zip(options, weights, strict=False)
        for caption, rest in distribution(
            table, (*tokens, token), temperature, top_k, top_p, ngram
        ).items()
    }


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "ngram"),
    [
        (1.0, 0, 1.0, 0),
        (3.0, 0, 1.0, 1),
        (1e-30, 0, 1.0, 0),
        (2.0, 2, 1.0, 0),
        (2.0, 99, 0.7, 0),
        (3.0, 3, 0.8, 2),
    ],
)
def test_captions_are_drawn_as_often_as_they_should_be(temperature, top_k, top_p, ngram):
    limits = Limits(*map(tf.constant, (1, MAX_LENGTH, ngram)))
    found = traced(limits, Sampler(*map(tf.constant, ([5, 0], temperature, top_k, top_p))))
    for table, rows, scores in zip(TABLES, *(x.numpy() for x in found), strict=True):
        greedy, *drawn = (tuple(filter(None, row)) for row in rows.tolist())
        assert [greedy] == list(distribution(table, (), 1.0, 1, 1.0, ngram))
        expected = distribution(table, (), temperature, top_k, top_p, ngram)
        counts = collections.Counter(drawn)
        assert counts.keys() <= expected.keys()
        for caption, share in expected.items():
            assert counts[caption] == pytest.approx(
                share * DRAWS, abs=3 + 4 * (share * DRAWS) ** 0.5
            )
        np.testing.assert_allclose(scores[1:21], [score(table, c) for c in drawn[:20]], atol=1e-4)
