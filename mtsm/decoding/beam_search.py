"""Batched beam search in one graph. One beam is greedy search."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from mtsm.decoding.constraints import constrain
from mtsm.text.vocabulary import END_ID, PAD_ID, START_ID

# (last token ids (rows,), position, state) -> (logits (rows, vocabulary), state).
# A row is one beam of one image, and is the first axis of every tensor in the state.
StepFunction = Callable[[tf.Tensor, tf.Tensor, Any], tuple[tf.Tensor, Any]]


class Candidates(NamedTuple):
    """Each image's captions, best first.

    Attributes:
        token_ids: (images, candidates, max_length + 1): words, the end token, then padding.
        scores: (images, candidates): log-probabilities, end token included. If fewer captions
            exist than there are beams, the spare candidates are all padding and score -inf.
    """

    token_ids: tf.Tensor
    scores: tf.Tensor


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
    min_length: tf.Tensor,
    max_length: tf.Tensor,
    length_penalty: tf.Tensor,
) -> Candidates:
    """Search until every beam has ended.

    A finished beam is frozen: it keeps its score and competes with the longer ones. Beams are
    ranked by score / tokens ** length_penalty, where the end token counts as one.
    """
    shape = (num_images, beam_size)
    # All beams but one start dead, or they would all choose the same first word.
    dead = tf.broadcast_to(tf.range(beam_size) > 0, shape)
    start = _Beams(
        tf.fill((*shape, 1), START_ID), tf.where(dead, -np.inf, 0.0), tf.zeros(shape), dead
    )

    def is_searching(position: tf.Tensor, beams: _Beams, state: Any) -> tf.Tensor:
        return (position <= max_length) & ~tf.reduce_all(beams.finished)

    def advance(position: tf.Tensor, beams: _Beams, state: Any) -> tuple[tf.Tensor, _Beams, Any]:
        logits, state = step(tf.reshape(beams.token_ids[..., -1], [-1]), position, state)
        allowed = constrain(tf.nn.log_softmax(logits), position, min_length, max_length)
        beams, parents = _extend(beams, allowed, length_penalty)
        rows = tf.reshape(parents + tf.range(num_images)[:, None] * beam_size, [-1])
        return position + 1, beams, tf.nest.map_structure(lambda x: tf.gather(x, rows), state)

    def growing(x: tf.Tensor) -> tf.TensorShape:
        width = x.shape[1:][-1:]  # The last axis stays fixed, unless it is the only one.
        return tf.TensorShape([None] * (x.shape.rank - width.rank)).concatenate(width)

    invariants = (
        tf.TensorShape([]),
        _Beams(*(tf.TensorShape([None] * x.shape.rank) for x in start)),
        tf.nest.map_structure(growing, state),
    )
    steps, beams, _ = tf.while_loop(
        is_searching, advance, (tf.constant(0), start, state), shape_invariants=invariants
    )
    token_ids = tf.pad(beams.token_ids[..., 1:], [[0, 0], [0, 0], [0, max_length + 1 - steps]])
    return Candidates(tf.where(beams.scores[..., None] > -np.inf, token_ids, PAD_ID), beams.scores)


def _extend(
    beams: _Beams, log_probabilities: tf.Tensor, length_penalty: tf.Tensor
) -> tuple[_Beams, tf.Tensor]:
    """Return the best continuations, and the beam that each came from."""
    images, beam_size = tf.unstack(tf.shape(beams.scores))
    # No beam can supply more than `beam_size` winners, so the rest of its words are dropped first.
    options = tf.minimum(beam_size, tf.shape(log_probabilities)[-1])
    gains, tokens = (
        tf.reshape(x, (images, beam_size, options))
        for x in tf.math.top_k(log_probabilities, options)
    )
    frozen = beams.finished[..., None]
    gains = tf.where(frozen, tf.where(tf.range(options) == 0, 0.0, -np.inf), gains)
    tokens = tf.where(frozen, PAD_ID, tokens)
    scores = beams.scores[..., None] + gains
    lengths = beams.lengths + tf.cast(~beams.finished, tf.float32)
    ranks = scores / tf.maximum(lengths, 1)[..., None] ** length_penalty

    def flat(x: tf.Tensor) -> tf.Tensor:
        return tf.reshape(x, (images, beam_size * options))

    def pick(x: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
        return tf.gather(x, indices, batch_dims=1)

    winners = tf.math.top_k(flat(ranks), beam_size).indices
    parents = winners // options
    tokens, scores = pick(flat(tokens), winners), pick(flat(scores), winners)
    token_ids = tf.concat([pick(beams.token_ids, parents), tokens[..., None]], axis=-1)
    finished = pick(beams.finished, parents) | (tokens == END_ID) | (scores == -np.inf)
    return _Beams(token_ids, scores, pick(lengths, parents), finished), parents
