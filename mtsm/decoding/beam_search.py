"""Batched beam search in one graph. One beam is greedy search."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from mtsm.decoding.constraints import Limits, constrain
from mtsm.decoding.stepping import Candidates, StepFunction, run_steps
from mtsm.text.tokenizer import SpecialIds


class _Beams(NamedTuple):
    token_ids: tf.Tensor  # (images, beams, position + 1), from the start token
    scores: tf.Tensor  # (images, beams)
    lengths: tf.Tensor  # Tokens scored so far
    finished: tf.Tensor


def beam_search(
    step: StepFunction,
    state: Any,
    num_images: tf.Tensor,
    beam_size: tf.Tensor,
    limits: Limits,
    length_penalty: tf.Tensor,
    special: SpecialIds,
) -> Candidates:
    """Search until every beam has ended.

    A finished beam is frozen: it keeps its score and competes with the longer ones. Beams are
    ranked by score / tokens ** length_penalty, where the end token counts as one.
    """
    shape = (num_images, beam_size)
    # All beams but one start dead, or they would all choose the same first word.
    dead = tf.broadcast_to(tf.range(beam_size) > 0, shape)
    start = _Beams(
        tf.fill((*shape, 1), special.start), tf.where(dead, -np.inf, 0.0), tf.zeros(shape), dead
    )

    def advance(position: tf.Tensor, beams: _Beams, state: Any) -> tuple[_Beams, Any]:
        prefixes = tf.reshape(beams.token_ids, (num_images * beam_size, position + 1))
        logits, state = step(prefixes[:, -1], position, state)
        allowed = constrain(tf.nn.log_softmax(logits), prefixes[:, 1:], limits, special)
        beams, parents = _extend(beams, allowed, length_penalty, special)
        rows = tf.reshape(parents + tf.range(num_images)[:, None] * beam_size, [-1])
        return beams, tf.nest.map_structure(lambda x: tf.gather(x, rows), state)

    return run_steps(advance, start, state, limits.max_length, special.pad)


def _extend(
    beams: _Beams, log_probabilities: tf.Tensor, length_penalty: tf.Tensor, special: SpecialIds
) -> tuple[_Beams, tf.Tensor]:
    """Return the best continuations, and the beam that each came from."""
    images, beam_size = tf.unstack(tf.shape(beams.scores))
    # No beam can supply more than `beam_size` winners, so the rest of its words are dropped first.
    per_beam = tf.minimum(beam_size, tf.shape(log_probabilities)[-1])
    token_scores, tokens = (
        tf.reshape(x, (images, beam_size, per_beam))
        for x in tf.math.top_k(log_probabilities, per_beam)
    )
    frozen = beams.finished[..., None]
    token_scores = tf.where(frozen, tf.where(tf.range(per_beam) == 0, 0.0, -np.inf), token_scores)
    tokens = tf.where(frozen, special.pad, tokens)
    scores = beams.scores[..., None] + token_scores
    lengths = beams.lengths + tf.cast(~beams.finished, tf.float32)
    normalized_scores = scores / tf.maximum(lengths, 1)[..., None] ** length_penalty

    def flat(x: tf.Tensor) -> tf.Tensor:
        return tf.reshape(x, (images, beam_size * per_beam))

    def pick(x: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
        return tf.gather(x, indices, batch_dims=1)

    winners = tf.math.top_k(flat(normalized_scores), beam_size).indices
    parents = winners // per_beam
    tokens, scores = pick(flat(tokens), winners), pick(flat(scores), winners)
    token_ids = tf.concat([pick(beams.token_ids, parents), tokens[..., None]], axis=-1)
    finished = pick(beams.finished, parents) | (tokens == special.end) | (scores == -np.inf)
    return _Beams(token_ids, scores, pick(lengths, parents), finished), parents
