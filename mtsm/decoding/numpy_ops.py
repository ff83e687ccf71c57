"""The TensorFlow functions of the search and the recogniser, in NumPy, with its default types."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

Array = Any

_FEW = 16  # Up to here, one pass for each winner is faster than a partition.

bool, float32, int32 = np.bool_, np.float32, np.int32
broadcast_to, exp, maximum, minimum = np.broadcast_to, np.exp, np.maximum, np.minimum
pad, repeat, reshape, size = np.pad, np.repeat, np.reshape, np.size
reduce_all, reduce_any, reduce_max, reduce_sum = np.all, np.any, np.max, np.sum
concat, constant, fill, unstack = np.concatenate, np.asarray, np.full, tuple


def shape(x: Array) -> Array:
    return np.array(np.shape(x), int32)


def range(count: Array) -> Array:
    return np.arange(count, dtype=int32)


def zeros(shape: Array, dtype: Any = float32) -> Array:
    return np.zeros(shape, dtype)


def ones(shape: Array) -> Array:
    return np.ones(shape, float32)


def cast(x: Array, dtype: Any) -> Array:
    return np.asarray(x, dtype)


def where(condition: Array, x: Array, y: Array) -> Array:
    return np.where(condition, *(float32(one) if type(one) is float else one for one in (x, y)))


def cond(condition: Array, if_true: Callable[[], Array], if_false: Callable[[], Array]) -> Array:
    return if_true() if condition else if_false()


def argmax(x: Array, axis: int, dtype: Any) -> Array:
    return np.argmax(x, axis).astype(dtype)


def cumsum(x: Array, axis: int, exclusive: Any) -> Array:
    sums = np.moveaxis(np.cumsum(x, axis), axis, 0)
    shifted = np.concatenate([np.zeros_like(sums[:1]), sums[:-1]]) if exclusive else sums
    return np.moveaxis(shifted, 0, axis)


def gather(x: Array, indices: Array, axis: int = 0, batch_dims: int = 0) -> Array:
    if not batch_dims:
        return np.take(x, indices, axis)
    return x[np.arange(len(x)).reshape(-1, *[1] * (indices.ndim - 1)), indices]


def scatter_nd(indices: Array, updates: Array, shape: Array) -> Array:
    result = np.zeros(shape, updates.dtype)
    np.add.at(result, tuple(np.moveaxis(indices, -1, 0)), updates)
    return result


def _log_softmax(x: Array) -> Array:
    x = x - x.max(-1, keepdims=True)
    x -= np.log(np.exp(x).sum(-1, keepdims=True))
    return x


def _top_k(x: Array, k: Array) -> tuple[Array, Array]:
    """Of equal values the first wins, as in TensorFlow."""
    if k > _FEW:
        indices = np.argsort(-x, axis=-1, kind="stable")[:, :k].astype(int32)
    else:
        left, rows = np.maximum(x, np.finfo(x.dtype).min), np.arange(len(x))
        indices = np.empty((len(x), k), int32)
        for winners in indices.T:
            winners[:] = left.argmax(-1)
            left[rows, winners] = -np.inf
    return np.take_along_axis(x, indices, -1), indices


def _stateless_uniform(shape: Array, seed: Array) -> Array:
    return np.random.default_rng(seed).random(shape, float32)


math = SimpleNamespace(log=np.log, top_k=_top_k)
nest = SimpleNamespace(map_structure=lambda function, state: function(state))  # One array.
nn = SimpleNamespace(log_softmax=_log_softmax, softmax=lambda x: np.exp(_log_softmax(x)))
random = SimpleNamespace(stateless_uniform=_stateless_uniform)
