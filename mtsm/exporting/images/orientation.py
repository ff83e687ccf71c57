"""Finding and undoing a photo's orientation, which TensorFlow's decoders ignore."""

import tensorflow as tf

from mtsm.exporting.images.binary import Bytes, int64, section, split_at

EXIF_PREFIX = b"Exif\0\0"

_ORIENTATION_TAG = 0x0112
_LONG = 4  # The type of a tag whose value has four bytes.
_ENTRY_BYTES = 12
# After any transposition: whether to reverse the rows, and the columns.
_FLIPS = [[0, 0], [0, 0], [0, 1], [1, 1], [1, 0], [0, 0], [0, 1], [1, 1], [1, 0]]


def read_orientation(exif: tf.Tensor, metadata: tf.Tensor) -> tf.Tensor:
    """Return the orientation in `exif`, or else in any XMP within `metadata`, or else 0."""
    orientation = _from_exif(Bytes(exif))
    orientation = tf.where(orientation > 0, orientation, _from_xmp(metadata))
    return tf.where((orientation > 0) & (orientation <= 8), orientation, int64(0))


def upright(pixels: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    """Rotate and flip (height, width, 3) pixels by their EXIF orientation."""
    transposed = tf.cond(orientation >= 5, lambda: tf.transpose(pixels, (1, 0, 2)), lambda: pixels)
    axes = tf.cast(tf.where(tf.gather(_FLIPS, orientation))[:, 0], tf.int32)
    return tf.cond(tf.size(axes) > 0, lambda: tf.reverse(transposed, axes), lambda: transposed)


def _from_exif(exif: Bytes) -> tf.Tensor:
    start = tf.where(exif.has(0, EXIF_PREFIX), int64(len(EXIF_PREFIX)), int64(0))
    tiff = Bytes(exif.values[start:], little=exif.has(start, b"II"))
    directory = tiff.number(4, 4)
    count = tf.where(tiff.number(2, 2) == 42, tiff.number(directory, 2), int64(0))
    entries = directory + 2 + _ENTRY_BYTES * tf.range(count)
    is_long = tiff.number(entries + 2, 2) == _LONG
    values = tf.where(is_long, tiff.number(entries + 8, 4), tiff.number(entries + 8, 2))
    return tf.reduce_max(tf.where(tiff.number(entries, 2) == _ORIENTATION_TAG, values, int64(0)))


def _from_xmp(metadata: tf.Tensor) -> tf.Tensor:
    rest = Bytes(section(split_at(metadata, b"tiff:Orientation")[1], 0, 3))
    digit = tf.where(rest.has(0, b">"), rest.number(1), rest.number(2))  # >6 or ="6
    return digit - ord("0")
