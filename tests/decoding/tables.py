"""A model that is a table, which gives every prefix its own logits."""

import numpy as np
import tensorflow as tf

from mtsm.text.tokenizer import SpecialIds
from tests.helpers import log_softmax

SIZE, WORDS, END, IMAGES, PREFIXES = 7, (4, 5, 6), 2, 3, 1009
SPECIAL = SpecialIds(pad=0, start=1, end=END, reserved=(3,))


def make_tables(seed):
    tables = np.random.default_rng(seed).normal(0, 2, (IMAGES, PREFIXES, SIZE))
    tables[..., [0, 1, 3]] += 3  # The forbidden tokens are the likeliest.
    return tables.astype("float32")


def table_model(tables, rows_an_image):
    """Return a step function and its first state."""

    def step(token_ids, position, prefixes):
        # The prefix is known through the state alone, which must follow its beam.
        prefixes = (prefixes * SIZE + token_ids) % PREFIXES
        return tf.gather_nd(tables, tf.stack([images, prefixes], axis=1)), prefixes

    images = tf.repeat(tf.range(IMAGES), rows_an_image)
    return step, tf.zeros_like(images)


def logits_after(table, tokens):
    prefix = 1
    for token in tokens:
        prefix = (prefix * SIZE + token) % PREFIXES
    return table[prefix]


def score(table, tokens):
    return sum(log_softmax(logits_after(table, tokens[:i]))[t] for i, t in enumerate(tokens))


def repeats(tokens, n):
    ngrams = [tokens[i : i + n] for i in range(len(tokens) - n + 1)] if n else []
    return len(set(ngrams)) < len(ngrams)
