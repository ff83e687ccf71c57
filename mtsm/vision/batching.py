"""Images of any size and source through an extractor's networks, in batches."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from mtsm.images.loading import ImageSource, as_sources, file_of, load_image, size_in_memory
from mtsm.settings.groups import FeatureSettings
from mtsm.utils.cores import map_sharing_cores
from mtsm.utils.iteration import chunked
from mtsm.vision.regions import IMAGES_AT_ONCE, Regions

if TYPE_CHECKING:
    from mtsm.vision.region_extractor import RegionExtractor

BATCHES_AT_ONCE = 2  # One's convolutions use the cores that the other's small ops leave idle.

# Pixels of one batch in the first network. A CPU slows down once the activations outgrow its cache.
_CPU_PIXELS = 4 * 320 * 320
_GPU_PIXELS = 4 * 800 * 800


def extract_in_batches(
    extractor: "RegionExtractor", images: ImageSource | Iterable[ImageSource]
) -> list[Regions]:
    """Return each image's regions, in order."""
    # The batches' threads decode the files, unless DETR's batches need their sizes first, or
    # an iterator may replace one file with the next.
    can_wait = isinstance(images, Sequence) and not extractor.settings.boxes
    side = extractor.settings.decoded_side
    loaded = (x if can_wait and file_of(x) else load_image(x, side) for x in as_sources(images))
    groups = chunked(loaded, IMAGES_AT_ONCE, size_in_memory)
    return [regions for group in groups for regions in _extract_group(extractor, group)]


def _extract_group(extractor: "RegionExtractor", images: list[Any]) -> list[Regions]:
    settings, graph = extractor.settings, extractor.graph
    device = tf.zeros(()).device  # A thread inherits no `tf.device`.

    def prepare(index: int) -> Any:
        pixels = load_image(images[index], settings.decoded_side)
        return pixels if settings.boxes else extractor.square(pixels)

    def run(indices: list[int]) -> Iterable[tuple[int, Regions]]:
        with tf.device(device):
            outputs = graph(np.stack(list(map(prepare, indices))))
        return zip(indices, _unpad(extractor, outputs), strict=True)

    batches = map_sharing_cores(run, list(_batch_indices(images, settings)), BATCHES_AT_ONCE)
    found = dict(pair for batch in batches for pair in batch)
    return [found[index] for index in range(len(images))]


def _unpad(extractor: "RegionExtractor", outputs: dict[str, tf.Tensor]) -> Iterator[Regions]:
    arrays = {x.name: outputs[x.name].numpy() for x in dataclasses.fields(Regions)}
    for index, count in enumerate(outputs["num_regions"].numpy()):
        parts = {name: array[index, :count].copy() for name, array in arrays.items()}
        labels = list(map(extractor.label_name, parts.pop("labels")))
        yield Regions(labels=labels, **parts)


def _batch_indices(images: list[Any], settings: FeatureSettings) -> Iterator[list[int]]:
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
