"""Captions drawn at random, in one graph."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from mtsm.decoding.constraints import Limits, constrain
from mtsm.decoding.stepping import Candidates, StepFunction, run_steps
from mtsm.text.vocabulary import END_ID, PAD_ID, START_ID

_BLOCK = 128


class Sampler(NamedTuple):
    """How each word is drawn.

    Attributes:
        seed: Two integers.
        temperature: Divides the logits.
        top_k: Only this many of the likeliest tokens may be drawn; 0 for all.
        top_p: Of those, only the fewest that hold this share of the probability; 1 for all.
    """

    seed: tf.Tensor
    temperature: tf.Tensor
    top_k: tf.Tensor
    top_p: tf.Tensor


class _Captions(NamedTuple):
    token_ids: tf.Tensor  # (images, captions, position + 1), from the start token
    scores: tf.Tensor  # (images, captions)
    finished: tf.Tensor


def sample(
    step: StepFunction,
    state: Any,
    num_images: tf.Tensor,
    num_captions: tf.Tensor,
    limits: Limits,
    sampler: Sampler,
    num_greedy: int = 0,
    chances: tf.Tensor | None = None,
) -> Candidates:
    """Draw captions independently. Each image's first `num_greedy` take the likeliest words.

    A score is the caption's log-probability under the model itself, whatever the sampler.
    `chances` (images, captions, max_length + 1), in 0…1, choose the words in place of the seed.
    """
    shape = (num_images, num_captions)
    if chances is None:
        chances = tf.random.stateless_uniform((*shape, limits.max_length + 1), sampler.seed)
    start = _Captions(tf.fill((*shape, 1), START_ID), tf.zeros(shape), tf.zeros(shape, tf.bool))

    def advance(position: tf.Tensor, captions: _Captions, state: Any) -> tuple[_Captions, Any]:
        so_far = tf.reshape(captions.token_ids, (num_images * num_captions, position + 1))
        logits, state = step(so_far[:, -1], position, state)
        allowed = constrain(tf.nn.log_softmax(logits), so_far[:, 1:], limits)
        tokens = _draw(allowed, sampler, tf.reshape(chances[..., position], (-1, 1)))
        if num_greedy:
            is_greedy = tf.range(tf.size(tokens)) % num_captions < num_greedy
            tokens = tf.where(is_greedy, tf.argmax(allowed, -1, tf.int32), tokens)
        gains = tf.reshape(tf.gather(allowed, tokens, batch_dims=1), shape)
        tokens = tf.where(captions.finished, PAD_ID, tf.reshape(tokens, shape))
        return _Captions(
            tf.concat([captions.token_ids, tokens[..., None]], axis=-1),
            captions.scores + tf.where(captions.finished, 0.0, gains),
            captions.finished | (tokens == END_ID),
        ), state

    return run_steps(advance, start, state, limits.max_length)


def _draw(scores: tf.Tensor, sampler: Sampler, chances: tf.Tensor) -> tf.Tensor:
    size = tf.shape(scores)[-1]
    # With the best score at zero, no temperature is so low that every token overflows.
    logits = (scores - tf.reduce_max(scores, axis=-1, keepdims=True)) / sampler.temperature

    def from_all(logits: tf.Tensor = logits) -> tf.Tensor:
        return _choose(tf.exp(logits), chances)

    def from_the_best() -> tf.Tensor:
        count = tf.where(sampler.top_k > 0, tf.minimum(sampler.top_k, size), size)
        best, tokens = tf.math.top_k(logits, count)
        before = tf.cumsum(tf.nn.softmax(best), axis=-1, exclusive=True)
        ranks = from_all(tf.where(before < sampler.top_p, best, -np.inf))
        return tf.gather(tokens, ranks, batch_dims=1)

    return tf.cond((sampler.top_k > 0) | (sampler.top_p < 1), from_the_best, from_all)


def _choose(weights: tf.Tensor, chances: tf.Tensor) -> tf.Tensor:
    """Return where each row's running sum passes the share `chances` (rows, 1) of its total."""
    # A block first, and then a token in it: a running sum over all words is slow on a CPU.
    rows, size = tf.unstack(tf.shape(weights))
    blocks = tf.reshape(tf.pad(weights, [[0, 0], [0, -size % _BLOCK]]), (rows, -1, _BLOCK))
    totals = tf.reduce_sum(blocks, axis=-1)
    block, left = _pass(totals, chances * tf.reduce_sum(totals, axis=-1, keepdims=True))
    return block * _BLOCK + _pass(tf.gather(blocks, block, batch_dims=1), left)[0]


def _pass(weights: tf.Tensor, amount: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the last place with a weight that `amount` reaches, and what is left of it there."""
    left = amount - tf.cumsum(weights, axis=-1, exclusive=True)
    places = tf.where((left >= 0) & (weights > 0), tf.range(tf.shape(weights)[-1]), 0)
    place = tf.reduce_max(places, axis=-1)
    return place, tf.gather(left, place, batch_dims=1)[:, None]
