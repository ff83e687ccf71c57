"""Resizing and cropping, as core TensorFlow ops that can be exported. Values stay in 0…255."""

import tensorflow as tf

from mtsm.vision.padding import round_up


def detector_pixels(images: tf.Tensor, size: int, max_size: int) -> tf.Tensor:
    """Resize images so that the shorter side is `size`, and the longer at most `max_size`."""
    sides = tf.shape(images, tf.int64)[1:3]
    short, long = tf.minimum(sides[0], sides[1]), tf.reduce_max(sides)
    # Rounded as DETR's own preprocessing rounds, so that the network sees the same grid.
    capped = (2 * sides * max_size + long) // (2 * long)
    sides = tf.where(long * size > short * max_size, capped, sides * size // short)
    sides = tf.cast(tf.maximum(sides, 1), tf.int32)
    return tf.image.resize(images, sides, "bilinear", antialias=True)


def pad_sides(images: tf.Tensor, lengths: list[int]) -> tf.Tensor:
    """Add zeros below and to the right, until each side has one of these lengths."""
    extra = [[0, round_up(side, lengths) - side] for side in tf.unstack(tf.shape(images)[1:3])]
    return tf.ensure_shape(tf.pad(images, [[0, 0], *extra, [0, 0]]), (None, None, None, 3))


def crop_pixels(
    images: tf.Tensor,
    image_indices: tf.Tensor,
    boxes: tf.Tensor,
    size: int,
    method: str = "bicubic",
) -> tf.Tensor:
    """Cut `boxes[i]` out of `images[image_indices[i]]` and return it `size` pixels square."""
    height, width = tf.shape(images)[1], tf.shape(images)[2]
    extent = tf.stack([width, height])
    corners = tf.cast(tf.round(boxes * tf.cast(tf.tile(extent, [2]), tf.float32)), tf.int32)
    starts = tf.minimum(corners[:, :2], extent - 1)
    ends = tf.maximum(corners[:, 2:], starts + 1)

    def crop(region: tuple[tf.Tensor, tf.Tensor, tf.Tensor]) -> tf.Tensor:
        image, start, end = region
        # crop_and_resize has no antialiasing: a large photo would give it noise.
        return _resize_square(images[image, start[1] : end[1], start[0] : end[0]], size, method)

    signature = tf.TensorSpec((size, size, 3))
    return tf.map_fn(crop, (image_indices, starts, ends), fn_output_signature=signature)


def square_images(images: tf.Tensor, size: int, method: str = "bicubic") -> tf.Tensor:
    """Return uint8 images `size` pixels square. Those that are already stay as they are."""
    if tuple(images.shape[-3:-1]) == (size, size):  # LiteRT has no op for the resizing.
        return tf.convert_to_tensor(images)
    return tf.cast(tf.round(_resize_square(images, size, method)), tf.uint8)


def _resize_square(images: tf.Tensor, size: int, method: str) -> tf.Tensor:
    resized = tf.image.resize(images, (size, size), method, antialias=True)
    return tf.clip_by_value(resized, 0, 255)
