"""A request's encoded images to their regions, in the SavedModel's graph."""

from typing import NamedTuple

import tensorflow as tf

from mtsm.exporting.images.reading import read_image
from mtsm.models.subclassing import overrides
from mtsm.vision.padding import Extent
from mtsm.vision.region_extractor import RegionExtractor

Outputs = dict[str, tf.Tensor]
Collected = dict[str, tf.TensorArray]  # A row that is never written stays zero.

# Photos wait in memory for their boxes, so a group ends once it has this many images or pixels.
_GROUP_IMAGES, _GROUP_PIXELS = 8, 50_000_000
_BATCH_SIZES = [0, 1, 2, 2, 4]  # By how many wait. cuDNN is tuned anew for every size.


class _Group(NamedTuple):
    """Some adjacent images of a request. A bad one has only an outcome."""

    photos: tf.TensorArray
    padded: tf.TensorArray  # DETR's inputs.
    sides: tf.Tensor  # (images, 4): rows and columns with the padding, then without.
    outcomes: tf.Tensor


def extract_regions(extractor: RegionExtractor, image_bytes: tf.Tensor) -> Outputs:
    """Return the extractor's outputs, with no regions for a bad image, and each `outcome`."""
    slots, width = extractor.num_slots, extractor.backbone.width
    specs = {
        "boxes": tf.TensorSpec((slots, 4)),
        "labels": tf.TensorSpec((slots,), tf.int32),
        "probabilities": tf.TensorSpec((slots,)),
        "features": tf.TensorSpec((slots, width)),
        "num_regions": tf.TensorSpec((), tf.int32),
    }
    can_batch = extractor.settings.boxes and not overrides(type(extractor), RegionExtractor, "call")
    return (_in_batches if can_batch else _one_by_one)(extractor, image_bytes, specs)


def _read(extractor: RegionExtractor, encoded: tf.Tensor, index: tf.Tensor) -> list[tf.Tensor]:
    with tf.device("/CPU:0"):
        return list(read_image(encoded[index], extractor.settings.decoded_side))


def _one_by_one(
    extractor: RegionExtractor, image_bytes: tf.Tensor, specs: dict[str, tf.TensorSpec]
) -> Outputs:
    @tf.autograph.experimental.do_not_convert
    def one_image(index: tf.Tensor) -> Outputs:
        pixels, outcome = _read(extractor, image_bytes, index)

        def extract() -> Outputs:
            regions = extractor.graph(pixels[None])
            return {name: tf.ensure_shape(regions[name][0], specs[name].shape) for name in specs}

        def no_regions() -> Outputs:
            return {name: tf.zeros(spec.shape, spec.dtype) for name, spec in specs.items()}

        return tf.cond(tf.size(pixels) > 0, extract, no_regions) | {"outcome": outcome}

    with tf.device("/CPU:0"):
        count = tf.size(image_bytes)
    return tf.map_fn(
        one_image,
        tf.range(count),
        fn_output_signature=specs | {"outcome": tf.TensorSpec((3,), tf.int64)},
        parallel_iterations=1,  # One decoded photo in memory at a time.
    )


def _in_batches(
    extractor: RegionExtractor, image_bytes: tf.Tensor, specs: dict[str, tf.TensorSpec]
) -> Outputs:
    """Images that are padded to the same size share DETR's pass, which changes only rounding."""
    with tf.device("/CPU:0"):
        count = tf.size(image_bytes)

    def next_group(start: tf.Tensor, found: Collected, outcomes: tf.Tensor) -> tuple[object, ...]:
        group = _read_group(extractor, image_bytes, start, count)
        numbers = tf.range(tf.shape(group.sides)[0])

        def next_batch(waiting: tf.Tensor, found: Collected) -> tuple[tf.Tensor, Collected]:
            sizes = group.sides[:, :2]
            first = tf.boolean_mask(sizes, waiting)[0]
            alike = tf.boolean_mask(numbers, waiting & tf.reduce_all(sizes == first, axis=1))
            size = tf.gather(_BATCH_SIZES, tf.minimum(tf.size(alike), len(_BATCH_SIZES) - 1))
            regions = _batch_regions(extractor, group, chosen := alike[:size])
            found = {name: x.scatter(start + chosen, regions[name]) for name, x in found.items()}
            return waiting & tf.reduce_all(numbers[:, None] != chosen, axis=1), found

        _, found = tf.while_loop(
            lambda waiting, _: tf.reduce_any(waiting),
            next_batch,
            (group.sides[:, 0] > 0, found),
            parallel_iterations=1,
        )
        return start + tf.size(numbers), found, tf.concat([outcomes, group.outcomes], 0)

    empty = {
        name: tf.TensorArray(x.dtype, count, element_shape=x.shape) for name, x in specs.items()
    }
    _, found, outcomes = tf.while_loop(
        lambda start, *_: start < count,
        next_group,
        (0, empty, tf.zeros((0, 3), tf.int64)),
        (tf.TensorShape(()), dict.fromkeys(empty), tf.TensorShape((None, 3))),
        parallel_iterations=1,
    )
    return {name: rows.stack() for name, rows in found.items()} | {"outcome": outcomes}


def _read_group(
    extractor: RegionExtractor, image_bytes: tf.Tensor, start: tf.Tensor, count: tf.Tensor
) -> _Group:
    def has_room(number: tf.Tensor, pixels: tf.Tensor, _: _Group) -> tf.Tensor:
        return (number < tf.minimum(count - start, _GROUP_IMAGES)) & (pixels < _GROUP_PIXELS)

    def add(number: tf.Tensor, pixels: tf.Tensor, group: _Group) -> tuple[object, ...]:
        photo, outcome = _read(extractor, image_bytes, start + number)

        def resized() -> tuple[tf.Tensor, tf.Tensor]:
            padded, extent = extractor.detector_input(photo[None])
            return padded[0], tf.concat([tf.shape(padded)[1:3], *extent], 0)

        def nothing() -> tuple[tf.Tensor, tf.Tensor]:
            return tf.zeros((0, 0, 3)), tf.zeros(4, tf.int32)

        padded, sides = tf.cond(tf.size(photo) > 0, resized, nothing)
        with tf.device("/CPU:0"):
            photos = group.photos.write(number, photo)
        group = _Group(
            photos,
            group.padded.write(number, padded),
            tf.concat([group.sides, tf.reshape(sides, (1, 4))], 0),
            tf.concat([group.outcomes, tf.reshape(outcome, (1, 3))], 0),
        )
        return number + 1, pixels + tf.size(photo) // 3, group

    images = {"size": _GROUP_IMAGES, "infer_shape": False, "element_shape": (None, None, 3)}
    with tf.device("/CPU:0"):
        photos = tf.TensorArray(tf.uint8, **images)
    padded, scalar = tf.TensorArray(tf.float32, **images), tf.TensorShape(())
    empty = _Group(photos, padded, tf.zeros((0, 4), tf.int32), tf.zeros((0, 3), tf.int64))
    shapes = _Group(None, None, tf.TensorShape((None, 4)), tf.TensorShape((None, 3)))
    loop = has_room, add, (0, 0, empty), (scalar, scalar, shapes)
    return _Group(*tf.while_loop(*loop, parallel_iterations=1)[2])


def _batch_regions(extractor: RegionExtractor, group: _Group, chosen: tf.Tensor) -> Outputs:
    extent = Extent(*tf.unstack(tf.gather(group.sides, chosen)[:, 2:], axis=1))
    regions = extractor.detect(group.padded.gather(chosen), extent)

    @tf.autograph.experimental.do_not_convert
    def features(index: tf.Tensor) -> tf.Tensor:
        with tf.device("/CPU:0"):
            photo = group.photos.read(chosen[index])
        own = {name: x[index][None] for name, x in regions.items()}
        return extractor.region_features(photo[None], own)[0]

    each = tf.TensorSpec((extractor.num_slots, extractor.backbone.width))
    indices = tf.range(tf.size(chosen))
    found = tf.map_fn(features, indices, fn_output_signature=each, parallel_iterations=1)
    return regions | {"features": found}
