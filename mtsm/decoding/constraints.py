"""Which tokens may come next."""

from typing import NamedTuple

import numpy as np

from mtsm.decoding.arrays import Array, namespace_of
from mtsm.text.avoiding import Avoided
from mtsm.text.prefixes import Prefixes
from mtsm.text.tokenizer import ENDS_SENTENCE, MAY_BEGIN_SENTENCE, SpecialIds

# The tokens that a loop repeats: a phrase that follows itself, any phrase, and any text.
_NEAR_LOOP, _FAR_LOOP, _ANY_LOOP = 4, 6, 20
_AVOIDED_TOKENS = 32  # The most that spell one word.
_MAX_SENTENCES = 5


class Limits(NamedTuple):
    """The constraints on a caption. Lengths count words; an n-gram size of 0 allows repeats.

    Beam search stops once an image's best `num_wanted` captions are certain. With 0 it does not.
    With the tokenizer's `word_starts`, there are no loops. With its `sentence_marks`, there are
    at most five sentences.
    """

    min_length: Array
    max_length: Array
    no_repeat_ngram: Array
    num_wanted: Array = 0
    prefixes: Prefixes | None = None
    word_starts: Array | None = None
    avoided: Avoided | None = None
    sentence_marks: Array | None = None


def constrain(scores: Array, words: Array, limits: Limits, special: SpecialIds) -> Array:
    """Give -inf to each token of `scores` (rows, vocabulary) that may not follow the row's `words`.

    The rest are not renormalised, so a caption's score stays its probability under the model.
    """
    xp = namespace_of(scores)
    size, num_words, n = xp.shape(scores)[-1], xp.shape(words)[1], limits.no_repeat_ngram
    allowed = allowed_tokens(size, num_words, limits, special)

    def without(banned: Array) -> Array:
        remaining = allowed & ~banned
        # A caption with no allowed word left ends, however short it is.
        is_stuck = ~xp.reduce_any(remaining, axis=1, keepdims=True)
        return remaining | (is_stuck & (xp.range(size) == special.end))

    if limits.word_starts is not None:
        allowed = allowed & ~_would_loop(words, limits.word_starts)
    if limits.avoided is not None:
        allowed = allowed & ~_would_spell(words, limits.avoided, special.pad)
    if limits.sentence_marks is not None:
        is_full = _has_all_sentences(words, limits.sentence_marks)
        allowed = allowed & (~is_full | (xp.range(size) == special.end))
    is_free = all(x is None for x in (limits.word_starts, limits.avoided, limits.sentence_marks))
    final = xp.cond(
        (n > 0) & (num_words >= n),
        lambda: without(_would_repeat(words, n, size)),
        lambda: allowed[None] if is_free else without(xp.zeros([1], xp.bool)),
    )
    if limits.prefixes is not None:
        final = _within_prefixes(final, words, limits.prefixes, special.end)
    return xp.where(final, scores, -np.inf)


def allowed_tokens(
    vocabulary_size: Array, num_words: Array, limits: Limits, special: SpecialIds
) -> Array:
    """Return (..., vocabulary), true where the lengths let a token follow `num_words` (...)."""
    xp = namespace_of(num_words)
    ids, num_words = xp.range(vocabulary_size), num_words[..., None]
    may_end = (ids == special.end) & (num_words >= limits.min_length)
    special_ids = xp.constant(special.all)[:, None]
    is_word = xp.scatter_nd(special_ids, xp.ones(len(special.all)), xp.shape(ids)) == 0
    may_continue = is_word & (num_words < limits.max_length)
    return may_end | may_continue


def _within_prefixes(allowed: Array, words: Array, prefixes: Prefixes, end_id: int) -> Array:
    """Force each row's prefix, keep its last word whole, and let it end only after another."""
    xp = namespace_of(allowed)
    (rows, count), (images, width) = (xp.unstack(xp.shape(x)) for x in (words, prefixes.token_ids))
    token_ids, lengths, next_tokens = (xp.repeat(x, rows // images, axis=0) for x in prefixes[:3])
    ids, lengths = xp.range(xp.shape(allowed)[-1]), lengths[:, None]
    is_new_word = xp.gather(prefixes.word_tokens, words) & (xp.range(count) >= lengths)
    may_end = xp.reduce_any(is_new_word, axis=1, keepdims=True) | (lengths == 0)
    narrowed = allowed & (next_tokens | (count != lengths)) & (may_end | (ids != end_id))
    # At the length limit nothing may be left, and the caption ends all the same.
    free = xp.where(xp.reduce_any(narrowed, axis=1, keepdims=True), narrowed, allowed)
    return xp.where(count < lengths, ids == token_ids[:, xp.minimum(count, width - 1), None], free)


def _has_all_sentences(words: Array, sentence_marks: Array) -> Array:
    """Return (rows, 1), true where the last sentence that is allowed has just ended."""
    xp = namespace_of(words)
    marks = xp.pad(xp.gather(sentence_marks, words), [[0, 0], [1, 0]])
    begins = (marks[:, :-1] == ENDS_SENTENCE) & (marks[:, 1:] == MAY_BEGIN_SENTENCE)
    count = 1 + xp.reduce_sum(xp.cast(begins, xp.int32), axis=1, keepdims=True)
    return (count >= _MAX_SENTENCES) & (marks[:, -1:] == ENDS_SENTENCE)


def _would_loop(words: Array, word_starts: Array) -> Array:
    """Return (rows, vocabulary), true for a token that would go on with a repeated phrase.

    Short repeats are stopped only at the start of a word, so that numbers and names stay whole.
    """
    xp = namespace_of(words)
    length, back = xp.shape(words)[1], xp.range(_ANY_LOOP - 1) + 1
    padded = xp.pad(words, [[0, 0], [_ANY_LOOP, 0]], constant_values=-1)
    # (rows, length + 1, back): the tokens before each one, and before the next.
    before = xp.gather(padded, xp.range(length + 1)[:, None] + _ANY_LOOP - back, axis=1)
    distances = length - xp.range(length)
    of_phrase = xp.minimum(xp.maximum(distances, _NEAR_LOOP), _FAR_LOOP)
    needed = xp.where(xp.gather(word_starts, words), of_phrase, _ANY_LOOP)
    is_loop = xp.reduce_all((before[:, :-1] == before[:, -1:]) | (back >= needed[..., None]), -1)
    return _any_at(words, is_loop, xp.shape(word_starts)[0])


def _would_spell(words: Array, avoided: Avoided, pad_id: int) -> Array:
    """Return (rows, vocabulary), true for a token that would complete an avoided word."""
    xp = namespace_of(words)
    padded = xp.pad(words, [[0, 0], [_AVOIDED_TOKENS, 0]], constant_values=pad_id)
    table, size = xp.reshape(avoided.next_states, [-1]), xp.shape(avoided.next_states)[1]
    states = xp.zeros(xp.shape(words)[:1], xp.int32)
    for back in range(_AVOIDED_TOKENS, 0, -1):
        states = xp.gather(table, states * size + padded[:, -back])
    return xp.gather(avoided.is_banned, states)


def _would_repeat(words: Array, n: Array, vocabulary_size: Array) -> Array:
    """Return (rows, vocabulary), true for a token that would complete one of the row's n-grams."""
    xp = namespace_of(words)
    count = xp.shape(words)[1] - n + 1
    prefixes = xp.gather(words, xp.range(count)[:, None] + xp.range(n - 1), axis=1)
    is_same_prefix = xp.reduce_all(prefixes == words[:, None, count:], axis=-1)  # (rows, count)
    return _any_at(words[:, n - 1 :], is_same_prefix, vocabulary_size)


def _any_at(token_ids: Array, is_hit: Array, vocabulary_size: Array) -> Array:
    """Return (rows, vocabulary), true for a token that is a hit anywhere in its row."""
    xp = namespace_of(token_ids)
    rows = xp.shape(token_ids)[0]
    flat_ids = xp.range(rows)[:, None] * vocabulary_size + token_ids
    hits = xp.scatter_nd(flat_ids[..., None], xp.cast(is_hit, xp.float32), [rows * vocabulary_size])
    return xp.reshape(hits, (rows, vocabulary_size)) > 0
