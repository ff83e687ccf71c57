"""Padding a batch to one of a few shapes, since XLA compiles anew for each."""

import tensorflow as tf

from mtsm.models.inputs import Inputs

_AXES = {
    **dict.fromkeys(["features", "boxes", "region_mask"], ("images", "regions")),
    **dict.fromkeys(["rewards", "baselines"], ("images", "captions")),
    **dict.fromkeys(["prompt_ids", "prompt_mask"], ("images", "prompt")),
    "token_ids": ("images", "captions", "length"),
}
_SMALLEST_BUCKET = 16
_USUAL_CAPTIONS = 5


def bucketed(batch: Inputs, pad_id: int, images: int = 0) -> dict[str, tf.Tensor]:
    """Pad regions and length to a power of two, and several captions to a multiple of five.

    An axis with a static size stays as it is. The images are padded to at least `images`.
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
    if "prompt_ids" in batch:
        varying["prompt"] = _power_of_two(tf.shape(batch["prompt_ids"])[1])
    return padded(batch, pad_id, images=images, **varying)


def padded(batch: Inputs, pad_id: int, **sizes: tf.Tensor | int) -> dict[str, tf.Tensor]:
    """Add padding until each named axis has at least its size."""

    def pad(name: str, x: tf.Tensor) -> tf.Tensor:
        axes, value = _AXES[name], pad_id if name == "token_ids" else 0
        more = [tf.maximum(sizes.get(axis, 0) - tf.shape(x)[i], 0) for i, axis in enumerate(axes)]
        paddings = [[0, one] for one in more] + [[0, 0]] * (x.shape.rank - len(axes))
        result = tf.pad(x, paddings, constant_values=tf.cast(value, x.dtype))
        return tf.ensure_shape(result, [None] * len(axes) + x.shape[len(axes) :])

    return {name: pad(name, x) if name in _AXES else x for name, x in batch.items()}


def _power_of_two(size: tf.Tensor) -> tf.Tensor:
    buckets = tf.constant([_SMALLEST_BUCKET << shift for shift in range(16)])
    return buckets[tf.reduce_sum(tf.cast(buckets < size, tf.int32))]
