"""Sampling captions."""

from typing import Any, NamedTuple

import numpy as np

from mtsm.decoding.arrays import BLOCK, Array, in_blocks, namespace_of
from mtsm.decoding.constraints import Limits, constrain
from mtsm.decoding.stepping import Candidates, StepFunction, run_steps
from mtsm.text.tokenizer import SpecialIds


class Sampler(NamedTuple):
    """How each token is sampled.

    Attributes:
        seed: Two integers.
        temperature: Divides the logits.
        top_k: Only this many of the likeliest tokens may be sampled; 0 for all.
        top_p: Of those, only the nucleus that holds this much probability mass; 1 for all.
    """

    seed: Array
    temperature: Array
    top_k: Array
    top_p: Array


class _Captions(NamedTuple):
    token_ids: Array  # (images, captions, position + 1), from the start token
    token_scores: Array
    scores: Array  # (images, captions)
    finished: Array


def sample(
    step: StepFunction,
    state: Any,
    num_images: Array,
    num_captions: Array,
    limits: Limits,
    sampler: Sampler,
    special: SpecialIds,
    num_greedy: int = 0,
    uniform_noise: Array | None = None,
) -> Candidates:
    """Sample captions independently. Each image's first `num_greedy` are decoded greedily.

    A score is the caption's log-probability under the model itself, whatever the sampler.
    `uniform_noise` (images, captions, max_length + 1), in 0…1, replaces the seed.
    """
    xp, shape = namespace_of(num_images), (num_images, num_captions)
    if uniform_noise is None:
        uniform_noise = xp.random.stateless_uniform((*shape, limits.max_length + 1), sampler.seed)
    first = xp.fill((*shape, 1), special.start), xp.zeros((*shape, 1))
    start = _Captions(*first, xp.zeros(shape), xp.zeros(shape, xp.bool))

    def advance(position: Array, captions: _Captions, state: Any) -> tuple[_Captions, Any]:
        prefixes = xp.reshape(captions.token_ids, (num_images * num_captions, position + 1))
        logits, state = step(prefixes[:, -1], position, state)
        allowed = constrain(xp.nn.log_softmax(logits), prefixes[:, 1:], limits, special)
        tokens = _sample_tokens(allowed, sampler, xp.reshape(uniform_noise[..., position], (-1, 1)))
        if num_greedy:
            is_greedy = xp.range(xp.size(tokens)) % num_captions < num_greedy
            tokens = xp.where(is_greedy, xp.argmax(allowed, -1, xp.int32), tokens)
        token_scores = xp.reshape(xp.gather(allowed, tokens, batch_dims=1), shape)
        tokens = xp.where(captions.finished, special.pad, xp.reshape(tokens, shape))
        token_scores = xp.where(captions.finished, 0.0, token_scores)
        return _Captions(
            xp.concat([captions.token_ids, tokens[..., None]], axis=-1),
            xp.concat([captions.token_scores, token_scores[..., None]], axis=-1),
            captions.scores + token_scores,
            captions.finished | (tokens == special.end),
        ), state

    return run_steps(advance, start, state, limits.max_length, special.pad)


def sample_best_first(*arguments: Any) -> Candidates:
    """Return what `sample` does, with each image's captions in the order of their scores."""
    found = sample(*arguments)
    xp = namespace_of(found.scores)
    order = xp.math.top_k(found.scores, xp.shape(found.scores)[-1])[1]
    return Candidates.of(*(xp.gather(x, order, batch_dims=1) for x in (*found, found.token_scores)))


def _sample_tokens(scores: Array, sampler: Sampler, uniform_noise: Array) -> Array:
    xp = namespace_of(scores)
    size = xp.shape(scores)[-1]
    # With the best score at zero, no temperature is so low that every token overflows.
    logits = (scores - xp.reduce_max(scores, axis=-1, keepdims=True)) / sampler.temperature

    def from_all(logits: Array = logits) -> Array:
        return _inverse_cdf(xp.exp(logits), uniform_noise)

    def from_top_k_and_p() -> Array:
        count = xp.where(sampler.top_k > 0, xp.minimum(sampler.top_k, size), size)
        top_logits, tokens = xp.math.top_k(logits, count)
        mass_before = xp.cumsum(xp.nn.softmax(top_logits), axis=-1, exclusive=True)
        ranks = from_all(xp.where(mass_before < sampler.top_p, top_logits, -np.inf))
        return xp.gather(tokens, ranks, batch_dims=1)

    return xp.cond((sampler.top_k > 0) | (sampler.top_p < 1), from_top_k_and_p, from_all)


def _inverse_cdf(weights: Array, uniform_noise: Array) -> Array:
    """Sample each row by its inverse CDF, at `uniform_noise` (rows, 1)."""
    # A block first, and then a token in it: a cumulative sum over all words is slow on a CPU.
    xp = namespace_of(weights)
    blocks = in_blocks(weights, 0.0)
    totals = xp.reduce_sum(blocks, axis=-1)
    block, remainder = _locate(
        totals, uniform_noise * xp.reduce_sum(totals, axis=-1, keepdims=True)
    )
    return block * BLOCK + _locate(xp.gather(blocks, block, batch_dims=1), remainder)[0]


def _locate(weights: Array, target: Array) -> tuple[Array, Array]:
    """Return the index at which the cumulative weight passes `target`, and the offset within it."""
    xp = namespace_of(weights)
    remainder = target - xp.cumsum(weights, axis=-1, exclusive=True)
    indices = xp.where((remainder >= 0) & (weights > 0), xp.range(xp.shape(weights)[-1]), 0)
    index = xp.reduce_max(indices, axis=-1)
    return index, xp.gather(remainder, index, batch_dims=1)[:, None]
