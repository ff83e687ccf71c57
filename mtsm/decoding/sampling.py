"""Captions drawn at random, in one graph."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from mtsm.decoding.constraints import Limits, constrain
from mtsm.decoding.stepping import Candidates, StepFunction, run_steps
from mtsm.text.vocabulary import END_ID, PAD_ID, START_ID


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
) -> Candidates:
    """Draw captions independently. Each image's first `num_greedy` take the likeliest words.

    A score is the caption's log-probability under the model itself, whatever the sampler.
    """
    shape = (num_images, num_captions)
    start = _Captions(tf.fill((*shape, 1), START_ID), tf.zeros(shape), tf.zeros(shape, tf.bool))

    def advance(position: tf.Tensor, captions: _Captions, state: Any) -> tuple[_Captions, Any]:
        so_far = tf.reshape(captions.token_ids, (num_images * num_captions, position + 1))
        logits, state = step(so_far[:, -1], position, state)
        allowed = constrain(tf.nn.log_softmax(logits), so_far[:, 1:], limits)
        tokens = _draw(allowed, sampler, position)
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


def _draw(scores: tf.Tensor, sampler: Sampler, position: tf.Tensor) -> tf.Tensor:
    size = tf.shape(scores)[-1]
    # With the best score at zero, no temperature is so low that every token overflows.
    logits = (scores - tf.reduce_max(scores, axis=-1, keepdims=True)) / sampler.temperature
    seed = tf.random.experimental.stateless_fold_in(sampler.seed, position)

    def from_all(logits: tf.Tensor = logits) -> tf.Tensor:
        drawn = tf.random.stateless_categorical(logits, 1, seed, tf.int32)[:, 0]
        # Logits that are all NaN draw an id past the end. The NaN lives on in the score.
        return tf.minimum(drawn, tf.shape(logits)[-1] - 1)

    def from_the_best() -> tf.Tensor:
        count = tf.where(sampler.top_k > 0, tf.minimum(sampler.top_k, size), size)
        best, tokens = tf.math.top_k(logits, count)
        before = tf.cumsum(tf.nn.softmax(best), axis=-1, exclusive=True)
        ranks = from_all(tf.where(before < sampler.top_p, best, -np.inf))
        return tf.gather(tokens, ranks, batch_dims=1)

    return tf.cond((sampler.top_k > 0) | (sampler.top_p < 1), from_the_best, from_all)
