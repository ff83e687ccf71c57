"""Resizing, cropping and the choice of boxes, as core TensorFlow ops that can be exported."""

import tensorflow as tf

from mtsm.config import FeatureSettings

WHOLE_IMAGE_ID = -1

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_DEVIATION = (0.229, 0.224, 0.225)


def detector_pixels(images: tf.Tensor, size: int, max_size: int) -> tf.Tensor:
    """Normalise uint8 images with their shorter side at `size`, the longer at most `max_size`."""
    sides = tf.shape(images, tf.int64)[1:3]
    short, long = tf.minimum(sides[0], sides[1]), tf.reduce_max(sides)
    # Rounded as DETR's own preprocessing rounds, so that the network sees the same grid.
    capped = (2 * sides * max_size + long) // (2 * long)
    sides = tf.where(long * size > short * max_size, capped, sides * size // short)
    sides = tf.cast(tf.maximum(sides, 1), tf.int32)
    return _normalize(tf.image.resize(images, sides, "bilinear", antialias=True))


def crop_pixels(images: tf.Tensor, owners: tf.Tensor, boxes: tf.Tensor, size: int) -> tf.Tensor:
    """Cut `boxes[i]` out of `images[owners[i]]` and return it normalised, `size` pixels square."""
    height, width = tf.shape(images)[1], tf.shape(images)[2]
    extent = tf.stack([width, height])
    corners = tf.cast(tf.round(boxes * tf.cast(tf.tile(extent, [2]), tf.float32)), tf.int32)
    starts = tf.minimum(corners[:, :2], extent - 1)
    ends = tf.maximum(corners[:, 2:], starts + 1)

    def crop(region: tuple[tf.Tensor, tf.Tensor, tf.Tensor]) -> tf.Tensor:
        owner, start, end = region
        # crop_and_resize has no antialiasing: a large photo would give it noise.
        patch = images[owner, start[1] : end[1], start[0] : end[0]]
        resized = tf.image.resize(patch, (size, size), "bicubic", antialias=True)
        return tf.clip_by_value(resized, 0, 255)

    signature = tf.TensorSpec((size, size, 3))
    return _normalize(tf.map_fn(crop, (owners, starts, ends), fn_output_signature=signature))


def select_regions(
    probabilities: tf.Tensor, boxes: tf.Tensor, settings: FeatureSettings
) -> dict[str, tf.Tensor]:
    """Turn DETR's queries into each image's regions, padded with zeros to one length."""
    images, queries = tf.shape(boxes)[0], boxes.shape[1]
    objects = probabilities[..., :-1]
    best, order = tf.math.top_k(tf.reduce_max(objects, axis=-1), queries)
    labels = tf.gather(tf.argmax(objects, -1, tf.int32), order, batch_dims=1)
    centres, sizes = tf.split(tf.gather(boxes, order, batch_dims=1), 2, axis=-1)
    corners = tf.clip_by_value(tf.concat([centres - sizes / 2, centres + sizes / 2], -1), 0, 1)

    # The whole image stands first, and is stepped over where it is not wanted.
    found = tf.reduce_sum(tf.cast(best >= settings.threshold, tf.int32), axis=1)
    has_whole = tf.cast(tf.logical_or(settings.whole_image, found == 0), tf.int32)
    slots = tf.range(count_slots(queries, settings))
    count = tf.minimum(found + has_whole, tf.size(slots))
    sources = slots + 1 - has_whole[:, None]  # (images, slots)
    is_real = slots < count[:, None]

    def arrange(whole: object, detected: tf.Tensor) -> tf.Tensor:
        first = tf.broadcast_to(whole, [images, 1, *detected.shape[2:]])
        values = tf.gather(tf.concat([first, detected], axis=1), sources, batch_dims=1)
        mask = is_real if values.shape.rank == 2 else is_real[..., None]
        return tf.where(mask, values, tf.zeros_like(values))

    return {
        "boxes": arrange([0.0, 0.0, 1.0, 1.0], corners),
        "labels": arrange(WHOLE_IMAGE_ID, labels),
        "probabilities": arrange(1.0, best),
        "num_regions": count,
    }


def count_slots(queries: int, settings: FeatureSettings) -> int:
    """Return the most regions that an image can have."""
    most = queries + settings.whole_image
    return min(settings.max_regions or most, most)


def _normalize(pixels: tf.Tensor) -> tf.Tensor:
    return (pixels / 255 - _IMAGENET_MEAN) / _IMAGENET_DEVIATION
