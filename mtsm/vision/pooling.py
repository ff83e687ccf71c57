"""A box's feature from a map of the whole image."""

from keras import ops

from mtsm.layers.base import Tensor

_MIN_SIDE = 1e-4  # A box with no area gets the feature of the place where it lies.


def pool_boxes(feature_map: Tensor, boxes: Tensor) -> Tensor:
    """Return the map's mean over each box, where a cell counts by the area that the box covers.

    It takes (images, rows, columns, width) and boxes (images, regions, 4), and returns (images,
    regions, width).
    """
    images, rows, columns, width = ops.shape(feature_map)
    down = _overlaps(boxes[..., 1], boxes[..., 3], rows)
    across = _overlaps(boxes[..., 0], boxes[..., 2], columns)
    weights = down[..., :, None] * across[..., None, :]  # (images, regions, rows, columns)
    weights = ops.reshape(weights, (images, ops.shape(boxes)[1], rows * columns))
    return ops.matmul(weights, ops.reshape(feature_map, (images, rows * columns, width)))


def _overlaps(starts: Tensor, ends: Tensor, cells: Tensor) -> Tensor:
    """Return the fraction of each span that lies in each cell of an axis."""
    starts = ops.minimum(starts, 1 - _MIN_SIDE)[..., None]
    ends = ops.maximum(ends[..., None], starts + _MIN_SIDE)
    edges = ops.cast(ops.arange(cells + 1), "float32") / ops.cast(cells, "float32")
    overlaps = ops.relu(ops.minimum(ends, edges[1:]) - ops.maximum(starts, edges[:-1]))
    return overlaps / ops.sum(overlaps, axis=-1, keepdims=True)
