"""Which regions an image has, and in what order: the whole image, grid cells, DETR's boxes."""

import numpy as np
import tensorflow as tf

from mtsm.settings.groups import FeatureSettings

WHOLE_IMAGE_ID, GRID_CELL_ID = -1, -2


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
    found = tf.reduce_sum(tf.cast(best >= settings.threshold, tf.int32), axis=1) + settings.grid**2
    has_whole = tf.cast(tf.logical_or(settings.whole_image, found == 0), tf.int32)
    slots = tf.range(count_slots(queries, settings))
    count = tf.minimum(found + has_whole, tf.size(slots))
    sources = slots + 1 - has_whole[:, None]  # (images, slots)
    is_real = slots < count[:, None]

    def arrange(fixed: np.ndarray, detected: tf.Tensor) -> tf.Tensor:
        first = tf.broadcast_to(tf.constant(fixed, detected.dtype), [images, *fixed.shape])
        values = tf.gather(tf.concat([first, detected], axis=1), sources, batch_dims=1)
        mask = is_real if values.shape.rank == 2 else is_real[..., None]
        return tf.where(mask, values, tf.zeros_like(values))

    fixed = _fixed_regions(settings.grid)
    detected = {"boxes": corners, "labels": labels, "probabilities": best}
    return {name: arrange(fixed[name], detected[name]) for name in fixed} | {"num_regions": count}


def regions_without_boxes(images: tf.Tensor, settings: FeatureSettings) -> dict[str, tf.Tensor]:
    """Return what `select_regions` does, for this many images and no detector."""
    first = int(settings.grid > 0 and not settings.whole_image)
    fixed = {name: values[first:] for name, values in _fixed_regions(settings.grid).items()}
    fixed["num_regions"] = np.array(len(fixed["labels"]), np.int32)
    return {name: tf.broadcast_to(x, [images, *x.shape]) for name, x in fixed.items()}


def count_slots(queries: int, settings: FeatureSettings) -> int:
    """Return the most regions that an image can have."""
    most = max(queries + settings.whole_image + settings.grid**2, 1)
    return min(settings.max_regions or most, most)


def _fixed_regions(grid: int) -> dict[str, np.ndarray]:
    """Return the whole image, and then the cells row by row."""
    cells = [[x, y, x + 1, y + 1] for y in range(grid) for x in range(grid)]
    return {
        "boxes": np.array([[0, 0, 1, 1], *np.divide(cells, grid)], np.float32),
        "labels": np.array([WHOLE_IMAGE_ID] + [GRID_CELL_ID] * len(cells), np.int32),
        "probabilities": np.ones(1 + len(cells), np.float32),
    }
