"""Check one image's arrays, and normalise its boxes to 0…1."""

import numpy as np

from mtsm.features.importing.entry import Arrays
from mtsm.vision.regions import Regions

LABEL = "region"  # The sources have no class names.

_RELATIVE_LIMIT = 1.5  # Relative boxes can extend slightly past the image's edge.


def in_pixels(boxes: np.ndarray | None) -> bool:
    """Say whether these are pixel coordinates."""
    return boxes is not None and bool(np.max(boxes, initial=0) > _RELATIVE_LIMIT)


def to_regions(arrays: Arrays) -> Regions:
    """Return what the store takes, or raise a ValueError that says what is wrong."""
    features = np.asarray(arrays.features, np.float32)
    if not features.ndim or not features.size:
        raise ValueError("it has no regions")
    if not (np.abs(features) <= np.finfo(np.float16).max).all():
        raise ValueError("its features are not finite, or too large for float16")
    features = features.reshape(-1, features.shape[-1]).astype(np.float16)
    count = len(features)
    boxes = _relative_boxes(arrays, count)
    return Regions(boxes.astype(np.float32), [LABEL] * count, np.ones(count, np.float32), features)


def _relative_boxes(arrays: Arrays, count: int) -> np.ndarray:
    if arrays.boxes is None:
        return np.tile([0, 0, 1, 1], (count, 1))
    with np.errstate(invalid="ignore"):  # NaNs are reported below.
        boxes = np.asarray(arrays.boxes, np.float64)
    if boxes.shape != (count, 4):
        raise ValueError(f"it has {count} regions, and boxes of shape {boxes.shape}")
    if not np.isfinite(boxes).all() or (boxes[:, 2:] < boxes[:, :2]).any():
        raise ValueError("its boxes are not [x0, y0, x1, y1]")
    if in_pixels(boxes):
        # δ is made of ratios along each axis, so the model cannot tell this size from the true one.
        size = np.array(arrays.size or boxes[:, 2:].max(axis=0), np.float64)
        if not (size > 0).all():
            raise ValueError(f"its image is {size[0]:g} by {size[1]:g} pixels")
        boxes = boxes / np.tile(size, 2)
    return boxes.clip(0, 1)
