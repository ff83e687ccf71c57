"""Sampling captions, in one graph."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from mtsm.decoding.constraints import Limits, constrain
from mtsm.decoding.stepping import Candidates, StepFunction, run_steps
from mtsm.text.tokenizer import SpecialIds

_BLOCK = 128


class Sampler(NamedTuple):
    """How each token is sampled.

    Attributes:
        seed: Two integers.
        temperature: Divides the logits.
        top_k: Only this many of the likeliest tokens may be sampled; 0 for all.
        top_p: Of those, only the nucleus that holds this much probability mass; 1 for all.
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
    special: SpecialIds,
    num_greedy: int = 0,
    uniform_noise: tf.Tensor | None = None,
) -> Candidates:
    """Sample captions independently. Each image's first `num_greedy` are decoded greedily.

    A score is the caption's log-probability under the model itself, whatever the sampler.
    `uniform_noise` (images, captions, max_length + 1), in 0…1, replaces the seed.
    """
    shape = (num_images, num_captions)
    if uniform_noise is None:
        uniform_noise = tf.random.stateless_uniform((*shape, limits.max_length + 1), sampler.seed)
    start = _Captions(
        tf.fill((*shape, 1), special.start), tf.zeros(shape), tf.zeros(shape, tf.bool)
    )

    def advance(position: tf.Tensor, captions: _Captions, state: Any) -> tuple[_Captions, Any]:
        prefixes = tf.reshape(captions.token_ids, (num_images * num_captions, position + 1))
        logits, state = step(prefixes[:, -1], position, state)
        allowed = constrain(tf.nn.log_softmax(logits), prefixes[:, 1:], limits, special)
        tokens = _sample_tokens(allowed, sampler, tf.reshape(uniform_noise[..., position], (-1, 1)))
        if num_greedy:
            is_greedy = tf.range(tf.size(tokens)) % num_captions < num_greedy
            tokens = tf.where(is_greedy, tf.argmax(allowed, -1, tf.int32), tokens)
        token_scores = tf.reshape(tf.gather(allowed, tokens, batch_dims=1), shape)
        tokens = tf.where(captions.finished, special.pad, tf.reshape(tokens, shape))
        return _Captions(
            tf.concat([captions.token_ids, tokens[..., None]], axis=-1),
            captions.scores + tf.where(captions.finished, 0.0, token_scores),
            captions.finished | (tokens == special.end),
        ), state

    return run_steps(advance, start, state, limits.max_length, special.pad)


def _sample_tokens(scores: tf.Tensor, sampler: Sampler, uniform_noise: tf.Tensor) -> tf.Tensor:
    size = tf.shape(scores)[-1]
    # With the best score at zero, no temperature is so low that every token overflows.
    logits = (scores - tf.reduce_max(scores, axis=-1, keepdims=True)) / sampler.temperature

    def from_all(logits: tf.Tensor = logits) -> tf.Tensor:
        return _inverse_cdf(tf.exp(logits), uniform_noise)

    def from_top_k_and_p() -> tf.Tensor:
        count = tf.where(sampler.top_k > 0, tf.minimum(sampler.top_k, size), size)
        top_logits, tokens = tf.math.top_k(logits, count)
        mass_before = tf.cumsum(tf.nn.softmax(top_logits), axis=-1, exclusive=True)
        ranks = from_all(tf.where(mass_before < sampler.top_p, top_logits, -np.inf))
        return tf.gather(tokens, ranks, batch_dims=1)

    return tf.cond((sampler.top_k > 0) | (sampler.top_p < 1), from_top_k_and_p, from_all)


def _inverse_cdf(weights: tf.Tensor, uniform_noise: tf.Tensor) -> tf.Tensor:
    """Sample each row by its inverse CDF, at `uniform_noise` (rows, 1)."""
    # A block first, and then a token in it: a cumulative sum over all words is slow on a CPU.
    rows, size = tf.unstack(tf.shape(weights))
    blocks = tf.reshape(tf.pad(weights, [[0, 0], [0, -size % _BLOCK]]), (rows, -1, _BLOCK))
    totals = tf.reduce_sum(blocks, axis=-1)
    block, remainder = _locate(
        totals, uniform_noise * tf.reduce_sum(totals, axis=-1, keepdims=True)
    )
    return block * _BLOCK + _locate(tf.gather(blocks, block, batch_dims=1), remainder)[0]


def _locate(weights: tf.Tensor, target: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the index at which the cumulative weight passes `target`, and the offset within it."""
    remainder = target - tf.cumsum(weights, axis=-1, exclusive=True)
    indices = tf.where((remainder >= 0) & (weights > 0), tf.range(tf.shape(weights)[-1]), 0)
    index = tf.reduce_max(indices, axis=-1)
    return index, tf.gather(remainder, index, batch_dims=1)[:, None]
