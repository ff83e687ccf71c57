"""Batched beam search. One beam is greedy search."""

from typing import Any, NamedTuple

import numpy as np

from mtsm.decoding.arrays import BLOCK, Array, in_blocks, namespace_of
from mtsm.decoding.constraints import Limits, constrain
from mtsm.decoding.stepping import Candidates, StepFunction, run_steps
from mtsm.text.tokenizer import SpecialIds


class _Beams(NamedTuple):
    token_ids: Array  # (images, beams, position + 1), from the start token
    token_scores: Array
    scores: Array  # (images, beams)
    lengths: Array  # Tokens scored so far
    finished: Array


def beam_search(
    step: StepFunction,
    state: Any,
    num_images: Array,
    beam_size: Array,
    limits: Limits,
    length_penalty: Array,
    special: SpecialIds,
) -> Candidates:
    """Search until every beam has ended.

    A finished beam is frozen: it keeps its score and competes with the longer ones. Beams are
    ranked by score / tokens ** length_penalty, where the end token counts as one.
    """
    xp, shape = namespace_of(num_images), (num_images, beam_size)
    # All beams but one start dead, or they would all choose the same first word.
    dead = xp.broadcast_to(xp.range(beam_size) > 0, shape)
    tokens = xp.fill((*shape, 1), special.start), xp.zeros((*shape, 1))
    start = _Beams(*tokens, xp.where(dead, -np.inf, 0.0), xp.zeros(shape), dead)

    def advance(position: Array, beams: _Beams, state: Any) -> tuple[_Beams, Any]:
        prefixes = xp.reshape(beams.token_ids, (num_images * beam_size, position + 1))
        logits, state = step(prefixes[:, -1], position, state)
        allowed = constrain(xp.nn.log_softmax(logits), prefixes[:, 1:], limits, special)
        beams, parents = _extend(beams, allowed, length_penalty, special)
        beams = _stop_early(beams, limits, length_penalty)
        rows = xp.reshape(parents + xp.range(num_images)[:, None] * beam_size, [-1])
        return beams, xp.nest.map_structure(lambda x: xp.gather(x, rows), state)

    return run_steps(advance, start, state, limits.max_length, special.pad)


def _extend(
    beams: _Beams, log_probabilities: Array, length_penalty: Array, special: SpecialIds
) -> tuple[_Beams, Array]:
    """Return the best continuations, and the beam that each came from."""
    xp = namespace_of(log_probabilities)
    images, beam_size = xp.unstack(xp.shape(beams.scores))
    # No beam can supply more than `beam_size` winners, so the rest of its words are dropped first.
    per_beam = xp.minimum(beam_size, xp.shape(log_probabilities)[-1])
    token_scores, tokens = (
        xp.reshape(x, (images, beam_size, per_beam))
        for x in _top_tokens(log_probabilities, per_beam)
    )
    frozen = beams.finished[..., None]
    token_scores = xp.where(frozen, xp.where(xp.range(per_beam) == 0, 0.0, -np.inf), token_scores)
    tokens = xp.where(frozen, special.pad, tokens)
    scores = beams.scores[..., None] + token_scores
    lengths = beams.lengths + xp.cast(~beams.finished, xp.float32)
    normalized_scores = scores / xp.maximum(lengths, 1)[..., None] ** length_penalty

    def flat(x: Array) -> Array:
        return xp.reshape(x, (images, beam_size * per_beam))

    def pick(x: Array, indices: Array) -> Array:
        return xp.gather(x, indices, batch_dims=1)

    winners = xp.math.top_k(flat(normalized_scores), beam_size)[1]
    parents = winners // per_beam
    tokens, scores = pick(flat(tokens), winners), pick(flat(scores), winners)
    token_ids = xp.concat([pick(beams.token_ids, parents), tokens[..., None]], axis=-1)
    last_scores = pick(flat(token_scores), winners)[..., None]
    token_scores = xp.concat([pick(beams.token_scores, parents), last_scores], axis=-1)
    finished = pick(beams.finished, parents) | (tokens == special.end) | (scores == -np.inf)
    return _Beams(token_ids, token_scores, scores, pick(lengths, parents), finished), parents


def _top_tokens(scores: Array, count: Array) -> tuple[Array, Array]:
    """Return `top_k` of the best blocks alone, since over all words it is slow on a CPU."""
    xp = namespace_of(scores)
    blocks, (rows, size) = in_blocks(scores, -np.inf), xp.unstack(xp.shape(scores))
    best = xp.math.top_k(xp.reduce_max(blocks, -1), xp.minimum(count, xp.shape(blocks)[1]))[1]
    chosen = xp.reshape(xp.gather(blocks, best, batch_dims=1), (rows, -1))
    top, places = xp.math.top_k(chosen, count)
    tokens = xp.gather(best, places // BLOCK, batch_dims=1) * BLOCK + places % BLOCK
    return top, xp.minimum(tokens, size - 1)  # A dead beam may have picked the padding.


def _stop_early(beams: _Beams, limits: Limits, length_penalty: Array) -> _Beams:
    """Give up an image's unfinished beams, once none of them can reach its wanted captions."""
    xp = namespace_of(beams.scores)
    normalized_scores = beams.scores / xp.maximum(beams.lengths, 1) ** length_penalty
    # A score only falls, but the penalty may make up for that until the length limit.
    longest = xp.cast(limits.max_length + 1, xp.float32)
    attainable = xp.maximum(normalized_scores, beams.scores / longest**length_penalty)
    rival = xp.reduce_max(xp.where(beams.finished, -np.inf, attainable), axis=1, keepdims=True)
    certain = xp.cast(beams.finished & (normalized_scores > rival), xp.int32)
    is_done = xp.reduce_sum(certain, axis=1, keepdims=True) >= limits.num_wanted
    given_up = is_done & (limits.num_wanted > 0) & ~beams.finished
    scores = xp.where(given_up, -np.inf, beams.scores)
    return beams._replace(scores=scores, finished=beams.finished | given_up)
