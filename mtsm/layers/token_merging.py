"""Token merging (Bolya et al., 2023): alike tokens of an image go on as one."""

from typing import NamedTuple

import numpy as np
from keras import ops

from mtsm.layers.base import Tensor


class Groups(NamedTuple):
    """The patches that each of an image's tokens stands for.

    Attributes:
        sizes: (images, tokens): how many, in float32.
        homes: (images, tokens): the one that it began as.
        of_patches: (images, patches): each one's token.
    """

    sizes: Tensor
    homes: Tensor
    of_patches: Tensor

    @classmethod
    def unmerged(cls, images: Tensor, patches: int) -> "Groups":
        """Return a group for each patch."""
        places = ops.tile(np.arange(patches, dtype="int32")[None], (images, 1))
        return cls(ops.cast(places >= 0, "float32"), places, places)

    def unmerge(self, tokens: Tensor) -> Tensor:
        """Copy (images, tokens, width) back to (images, patches, width)."""
        return _gather(tokens, self.of_patches)


def merge_tokens(tokens: Tensor, groups: Groups, count: int, seed: int) -> tuple[Tensor, Groups]:
    """Return `count` of (images, tokens, width), which is at least half, and their groups.

    Half of the tokens each find a partner in the other half, and the closest pairs are averaged.
    The distance is Ward's, the variance that a merge loses: the paper's cosine of keys blurs text.
    """
    (_, length, _), patches = tokens.shape, groups.of_patches.shape[1]
    half, merged = length // 2, length - count
    # Halves go by patch, not by position, or one pair that rounding changes would shift the rest.
    # As floats, int8 would round them too.
    priorities = np.random.RandomState(seed).permutation(patches).astype("int32")
    order = ops.top_k(ops.take(priorities, groups.homes), length)[1]
    sources, targets = order[:, :half], order[:, half:]
    target_tokens, target_sizes = _gather(tokens, targets), _gather(groups.sizes, targets)
    distances = _ward_distances(
        _gather(tokens, sources), _gather(groups.sizes, sources), target_tokens, target_sizes
    )
    closeness, partners = (x[..., 0] for x in ops.top_k(-distances, 1))
    ranking = ops.top_k(closeness, half)[1]
    partners = _gather(partners, ranking[:, :merged])
    sources = _gather(sources, ranking)
    gone, kept = sources[:, :merged], sources[:, merged:]

    # (images, targets, merged). A product, since LiteRT has no fast scatter.
    shares = _one_hot(partners, length - half) * ops.expand_dims(_gather(groups.sizes, gone), 1)
    sums = target_tokens * ops.expand_dims(target_sizes, -1) + shares @ _gather(tokens, gone)
    target_sizes = target_sizes + ops.sum(shares, axis=-1)
    means = sums / ops.expand_dims(target_sizes, -1)

    survivors = ops.concatenate([targets, kept], axis=1)
    new_places = ops.concatenate([survivors * 0 + np.arange(count, dtype="int32"), partners], 1)
    old_places = ops.cast(ops.concatenate([survivors, gone], axis=1), "float32")
    new_places = _gather(new_places, ops.top_k(-old_places, length)[1])
    return ops.concatenate([means, _gather(tokens, kept)], axis=1), Groups(
        ops.concatenate([target_sizes, _gather(groups.sizes, kept)], axis=1),
        _gather(groups.homes, survivors),
        _gather(new_places, groups.of_patches),
    )


def _ward_distances(x: Tensor, x_sizes: Tensor, y: Tensor, y_sizes: Tensor) -> Tensor:
    """Return |x - y|² m n / (m + n) for each pair: (images, x's tokens, y's tokens)."""
    x_norms, y_norms = (ops.sum(ops.square(one), axis=-1) for one in (x, y))
    squares = _outer_sum(x_norms, y_norms) - 2 * ops.matmul(x, ops.swapaxes(y, 1, 2))
    return squares / _outer_sum(1 / x_sizes, 1 / y_sizes)


def _outer_sum(x: Tensor, y: Tensor) -> Tensor:
    return ops.expand_dims(x, 2) + ops.expand_dims(y, 1)


def _one_hot(indices: Tensor, count: int) -> Tensor:
    rows = np.arange(count, dtype="int32")[:, None]
    return ops.cast(ops.equal(ops.expand_dims(indices, 1), rows), "float32")


def _gather(x: Tensor, indices: Tensor) -> Tensor:
    """Take each image's own `indices` (images, count) from (images, tokens, ...)."""
    starts = ops.arange(ops.shape(x)[0], dtype="int32") * x.shape[1]
    rows = ops.reshape(x, (-1, *x.shape[2:]))
    return ops.take(rows, indices + ops.expand_dims(starts, 1), axis=0)
