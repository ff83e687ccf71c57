"""Which images go through an extractor's networks together."""

import collections
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from mtsm.settings.groups import FeatureSettings
from mtsm.utils.iteration import chunked
from mtsm.vision.regions import IMAGES_AT_ONCE

BATCHES_AT_ONCE = 2  # One's convolutions use the cores that the other's small ops leave idle.

# Pixels of one batch in the first network. A CPU slows down once the activations outgrow its cache.
_CPU_PIXELS = 4 * 320 * 320
_GPU_PIXELS = 4 * 800 * 800


def batch_indices(images: list[Any], settings: FeatureSettings) -> Iterator[list[int]]:
    """Yield the positions of each batch's images."""
    # Crops are cut from the whole images, so only images of one size share a batch.
    by_shape = collections.defaultdict(list)
    for index, image in enumerate(images):
        by_shape[image.shape if settings.boxes else None].append(index)
    budget = _CPU_PIXELS
    if tf.config.get_visible_devices("GPU"):
        # With mixed sizes, each number of images in a batch would be one more shape to tune.
        budget = _GPU_PIXELS if len(by_shape) == 1 else 0
    most = budget // (settings.detector_size if settings.boxes else settings.image_size) ** 2
    for indices in by_shape.values():
        yield from chunked(indices, max(1, min(most, IMAGES_AT_ONCE // BATCHES_AT_ONCE)))
