"""The decoding loop that beam search and sampling share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mtsm.decoding import numpy_ops
from mtsm.decoding.arrays import Array, namespace_of

# (last token ids (rows,), position, state) -> (logits (rows, vocabulary), state).
# A row is one caption of one image, and is the first axis of every tensor in the state.
StepFunction = Callable[[Array, Array, Any], tuple[Array, Any]]


class _Pair(NamedTuple):
    token_ids: Array
    scores: Array


class Candidates(_Pair):
    """Each image's captions.

    Attributes:
        token_ids: (images, candidates, max_length + 1): words, the end token, then padding.
        scores: (images, candidates): log-probabilities, end token included. If fewer captions
            exist than there are beams, the extra candidates are all padding and score -inf.
        token_scores: The log-probability of each of `token_ids`. It is no item of the pair.
        state: The step function's last one, where a search itself returned these.

    Example:

    ```python
    inputs = mtsm.pad_regions(captioner.extractor.extract(["dog.jpg"]))
    token_ids, scores = model.generate(inputs, beam_size=3, max_length=20)
    print(vocabulary.decode(token_ids[0, 0]), float(scores[0, 0]))
    token_ids.shape  # (1, 3, 21)
    ```
    """

    token_scores: Array = None
    state: Any = None

    @classmethod
    def of(cls, token_ids: Array, scores: Array, token_scores: Array) -> "Candidates":
        """Return the pair, with the tokens' own scores."""
        found = cls(token_ids, scores)
        found.token_scores = token_scores
        return found


def run_steps(
    advance: Callable[[Array, Any, Any], tuple[Any, Any]],
    start: Any,
    state: Any,
    max_length: Array,
    pad_id: int,
) -> Candidates:
    """Call `advance(position, captions, state)` until every caption has ended.

    The captions are a named tuple with `token_ids` from the start token, their `token_scores`,
    `scores` and `finished`.
    """
    xp = namespace_of(start.scores)

    def is_unfinished(position: Array, captions: Any, state: Any) -> Array:
        return (position <= max_length) & ~xp.reduce_all(captions.finished)

    def body(position: Array, captions: Any, state: Any) -> tuple[Array, Any, Any]:
        return position + 1, *advance(position, captions, state)

    values = xp.constant(0), start, state
    if xp is numpy_ops:
        while is_unfinished(*values):
            values = body(*values)
    else:

        def invariant(x: Any) -> Any:
            return None if isinstance(x, xp.TensorArray) else xp.TensorShape(state_shape(x))

        invariants = (
            xp.TensorShape([]),
            type(start)(*(xp.TensorShape([None] * x.shape.rank) for x in start)),
            xp.nest.map_structure(invariant, state),
        )
        values = xp.while_loop(is_unfinished, body, values, shape_invariants=invariants)
    steps, end, state = values
    paddings = [[0, 0], [0, 0], [0, max_length + 1 - steps]]
    token_ids = xp.pad(end.token_ids[..., 1:], paddings, constant_values=pad_id)
    token_ids = xp.where(end.scores[..., None] > -np.inf, token_ids, pad_id)
    found = Candidates.of(token_ids, end.scores, xp.pad(end.token_scores[..., 1:], paddings))
    found.state = state
    return found


def state_shape(x: Array) -> list[int | None]:
    """Return what stays fixed of a state's shape: its last axis, unless that is the only one."""
    width = list(x.shape)[1:][-1:]
    return [None] * (len(x.shape) - len(width)) + width
