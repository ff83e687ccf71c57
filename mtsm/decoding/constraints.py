"""Which tokens may come next."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from mtsm.text.prefixes import Prefixes
from mtsm.text.tokenizer import SpecialIds


class Limits(NamedTuple):
    """The constraints on a caption. Lengths count words; an n-gram size of 0 allows repeats."""

    min_length: tf.Tensor
    max_length: tf.Tensor
    no_repeat_ngram: tf.Tensor
    prefixes: Prefixes | None = None


def constrain(
    scores: tf.Tensor, words: tf.Tensor, limits: Limits, special: SpecialIds
) -> tf.Tensor:
    """Give -inf to each token of `scores` (rows, vocabulary) that may not follow the row's `words`.

    The rest are not renormalised, so a caption's score stays its probability under the model.
    """
    size, num_words, n = tf.shape(scores)[-1], tf.shape(words)[1], limits.no_repeat_ngram
    allowed = allowed_tokens(size, num_words, limits, special)

    def without_repeats() -> tf.Tensor:
        remaining = allowed & ~_would_repeat(words, n, size)
        # A caption with no allowed word left ends, however short it is.
        is_stuck = ~tf.reduce_any(remaining, axis=1, keepdims=True)
        return remaining | (is_stuck & (tf.range(size) == special.end))

    final = tf.cond((n > 0) & (num_words >= n), without_repeats, lambda: allowed[None])
    if limits.prefixes is not None:
        final = _within_prefixes(final, words, limits.prefixes, special.end)
    return tf.where(final, scores, -np.inf)


def allowed_tokens(
    vocabulary_size: tf.Tensor, num_words: tf.Tensor, limits: Limits, special: SpecialIds
) -> tf.Tensor:
    """Return (..., vocabulary), true where the lengths let a token follow `num_words` (...)."""
    ids, num_words = tf.range(vocabulary_size), num_words[..., None]
    may_end = (ids == special.end) & (num_words >= limits.min_length)
    special_ids = tf.constant(special.all)[:, None]
    is_word = tf.scatter_nd(special_ids, tf.ones(len(special.all)), tf.shape(ids)) == 0
    may_continue = is_word & (num_words < limits.max_length)
    return may_end | may_continue


def _within_prefixes(
    allowed: tf.Tensor, words: tf.Tensor, prefixes: Prefixes, end_id: int
) -> tf.Tensor:
    """Force each row's prefix, keep its last word whole, and let it end only after another."""
    (rows, count), (images, width) = (tf.unstack(tf.shape(x)) for x in (words, prefixes.token_ids))
    token_ids, lengths, next_tokens = (tf.repeat(x, rows // images, axis=0) for x in prefixes[:3])
    ids, lengths = tf.range(tf.shape(allowed)[-1]), lengths[:, None]
    is_new_word = tf.gather(prefixes.word_tokens, words) & (tf.range(count) >= lengths)
    may_end = tf.reduce_any(is_new_word, axis=1, keepdims=True) | (lengths == 0)
    narrowed = allowed & (next_tokens | (count != lengths)) & (may_end | (ids != end_id))
    # At the length limit nothing may be left, and the caption ends all the same.
    free = tf.where(tf.reduce_any(narrowed, axis=1, keepdims=True), narrowed, allowed)
    return tf.where(count < lengths, ids == token_ids[:, tf.minimum(count, width - 1), None], free)


def _would_repeat(words: tf.Tensor, n: tf.Tensor, vocabulary_size: tf.Tensor) -> tf.Tensor:
    """Return (rows, vocabulary), true for a token that would complete one of the row's n-grams."""
    rows, length = tf.unstack(tf.shape(words))
    count = length - n + 1
    prefixes = tf.gather(words, tf.range(count)[:, None] + tf.range(n - 1), axis=1)
    is_same_prefix = tf.reduce_all(prefixes == words[:, None, count:], axis=-1)  # (rows, count)
    flat_ids = tf.range(rows)[:, None] * vocabulary_size + words[:, n - 1 :]
    hits = tf.scatter_nd(
        flat_ids[..., None], tf.cast(is_same_prefix, tf.float32), [rows * vocabulary_size]
    )
    return tf.reshape(hits, (rows, vocabulary_size)) > 0
