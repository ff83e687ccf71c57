"""The decoding loop that beam search and sampling share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

# (last token ids (rows,), position, state) -> (logits (rows, vocabulary), state).
# A row is one caption of one image, and is the first axis of every tensor in the state.
StepFunction = Callable[[tf.Tensor, tf.Tensor, Any], tuple[tf.Tensor, Any]]


class Candidates(NamedTuple):
    """Each image's captions.

    Attributes:
        token_ids: (images, candidates, max_length + 1): words, the end token, then padding.
        scores: (images, candidates): log-probabilities, end token included. If fewer captions
            exist than there are beams, the extra candidates are all padding and score -inf.
    """

    token_ids: tf.Tensor
    scores: tf.Tensor


def run_steps(
    advance: Callable[[tf.Tensor, Any, Any], tuple[Any, Any]],
    start: Any,
    state: Any,
    max_length: tf.Tensor,
    pad_id: int,
) -> Candidates:
    """Call `advance(position, captions, state)` until every caption has ended.

    The captions are a named tuple with `token_ids` from the start token, `scores` and `finished`.
    """

    def is_unfinished(position: tf.Tensor, captions: Any, state: Any) -> tf.Tensor:
        return (position <= max_length) & ~tf.reduce_all(captions.finished)

    def body(position: tf.Tensor, captions: Any, state: Any) -> tuple[tf.Tensor, Any, Any]:
        return position + 1, *advance(position, captions, state)

    def shape_invariant(x: tf.Tensor) -> tf.TensorShape:
        width = x.shape[1:][-1:]  # The last axis stays fixed, unless it is the only one.
        return tf.TensorShape([None] * (x.shape.rank - width.rank)).concatenate(width)

    invariants = (
        tf.TensorShape([]),
        type(start)(*(tf.TensorShape([None] * x.shape.rank) for x in start)),
        tf.nest.map_structure(shape_invariant, state),
    )
    steps, end, _ = tf.while_loop(
        is_unfinished, body, (tf.constant(0), start, state), shape_invariants=invariants
    )
    paddings = [[0, 0], [0, 0], [0, max_length + 1 - steps]]
    token_ids = tf.pad(end.token_ids[..., 1:], paddings, constant_values=pad_id)
    return Candidates(tf.where(end.scores[..., None] > -np.inf, token_ids, pad_id), end.scores)
