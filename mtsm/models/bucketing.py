"""Padding a batch to one of a few shapes, since XLA compiles anew for each."""

from collections.abc import Mapping

import tensorflow as tf

Batch = Mapping[str, tf.Tensor]

_AXES = {
    **dict.fromkeys(["features", "boxes", "region_mask"], ("images", "regions")),
    **dict.fromkeys(["rewards", "baselines"], ("images", "captions")),
    "token_ids": ("images", "captions", "length"),
}
_SMALLEST_BUCKET = 16
_USUAL_CAPTIONS = 5


def bucketed(batch: Batch, images: int = 0) -> dict[str, tf.Tensor]:
    """Pad regions and length to a power of two, and several captions to a multiple of five.

    An axis whose size is known beforehand stays as it is, but for at least `images` images.
    """
    (_, regions), (_, captions, length) = (
        tf.unstack(tf.shape(batch[name])) for name in ("region_mask", "token_ids")
    )
    sizes = {
        "regions": _power_of_two(regions),
        "captions": tf.where(captions > 1, captions + -captions % _USUAL_CAPTIONS, 1),
        "length": _power_of_two(length),
    }
    known = [batch["region_mask"].shape[1], *batch["token_ids"].shape[1:]]
    varying = {axis: size for (axis, size), k in zip(sizes.items(), known, strict=True) if not k}
    return padded(batch, images=images, **varying)


def padded(batch: Batch, **sizes: tf.Tensor | int) -> dict[str, tf.Tensor]:
    """Add padding until each named axis has at least its size."""

    def pad(x: tf.Tensor, axes: tuple[str, ...]) -> tf.Tensor:
        more = [tf.maximum(sizes.get(axis, 0) - tf.shape(x)[i], 0) for i, axis in enumerate(axes)]
        result = tf.pad(x, [[0, one] for one in more] + [[0, 0]] * (x.shape.rank - len(axes)))
        return tf.ensure_shape(result, [None] * len(axes) + x.shape[len(axes) :])

    return {name: pad(x, _AXES[name]) if name in _AXES else x for name, x in batch.items()}


def _power_of_two(size: tf.Tensor) -> tf.Tensor:
    buckets = tf.constant([_SMALLEST_BUCKET << shift for shift in range(16)])
    return buckets[tf.reduce_sum(tf.cast(buckets < size, tf.int32))]
