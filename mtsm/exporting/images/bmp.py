"""Uncompressed BMP. TensorFlow's decoder takes a palette's indices for grey, so it is not used."""

import tensorflow as tf

from mtsm.exporting.images.alpha import over_background
from mtsm.exporting.images.binary import Bytes, Header, int64, is_in, section

_HEADER_SIZES = (40, 52, 56, 64, 108, 124)
_PLAIN, _WITH_MASKS = 0, 3
_MASKS_16 = [0x7C00, 0x03E0, 0x001F]
_MASKS_24 = [0xFF0000, 0x00FF00, 0x0000FF]


def matches(start: Bytes) -> tf.Tensor:
    # Two letters alone would also match text.
    return start.has(0, b"BM") & (start.number(14) > 0) & start.has(15, b"\0\0\0")


def read_header(data: tf.Tensor) -> Header:
    file = Bytes(section(data, 0, 34), little=True)
    is_readable = (
        is_in(file.number(14, 4), *_HEADER_SIZES)
        & is_in(file.number(28, 2), 1, 4, 8, 16, 24, 32)
        & is_in(file.number(30, 4), _PLAIN, _WITH_MASKS)
    )
    size = tf.where(is_readable, _size(file), int64(0))
    return Header(size[0], size[1], int64(0))


def decode(data: tf.Tensor) -> tf.Tensor:
    file = Bytes(data, little=True)
    (width, height), depth = tf.unstack(_size(file)), file.number(28, 2)
    header, start, stride = file.number(14, 4), file.number(10, 4), (width * depth + 31) // 32 * 4
    # Some writers give the palette's offset as the pixel data's offset.
    colours = tf.where(file.number(46, 4) > 0, file.number(46, 4), 2**depth)
    start += tf.where((start == 14 + header) & (depth <= 8), 4 * colours, int64(0))
    stored = tf.reshape(file.values[:-1][start : start + stride * height], (height, stride))
    is_top_down = file.number(22, 4) >= 2**31
    rows = tf.cond(is_top_down, lambda: stored, lambda: stored[::-1])
    has_masks = file.number(30, 4) == _WITH_MASKS

    def masks(default: list[int]) -> tf.Tensor:
        return tf.where(has_masks, file.number([54, 58, 62], 4), int64(default))

    def from_palette() -> tf.Tensor:
        shifts = tf.cast(tf.range(8 - depth, -1, -depth), tf.uint8)
        fields = tf.bitwise.right_shift(rows[..., None], shifts) & tf.cast(2**depth - 1, tf.uint8)
        palette = tf.reshape(file.take(14 + header, 1024), (256, 4))[:, 2::-1]
        return tf.gather(palette, tf.cast(tf.reshape(fields, (height, -1))[:, :width], tf.int32))

    def from_fields() -> tf.Tensor:
        fields = masks(_MASKS_16)
        colours = (tf.range(2**16, dtype=tf.int64)[:, None] & fields) * 255 // fields
        low, high = (tf.cast(rows[:, first : 2 * width : 2], tf.int32) for first in (0, 1))
        return tf.gather(tf.cast(colours, tf.uint8), low + 256 * high)

    def from_bytes() -> tf.Tensor:
        alpha = tf.where(has_masks & (header >= 56), file.number([66], 4), int64(0))
        fields = tf.concat([masks(_MASKS_24), alpha[alpha > 0]], axis=0)
        # A mask that is not one whole byte gives no channel, which fails the reshape.
        channels = tf.where(fields[:, None] == [255 << shift for shift in (0, 8, 16, 24)])[:, 1]
        pixels = tf.reshape(rows[:, : width * depth // 8], (height, width, -1))
        return over_background(tf.gather(pixels, tf.reshape(channels, tf.shape(fields)), axis=2))

    kind = tf.cast(depth > 8, tf.int32) + tf.cast(depth > 16, tf.int32)
    return tf.switch_case(kind, [from_palette, from_fields, from_bytes])


def _size(file: Bytes) -> tf.Tensor:
    size = file.number([18, 22], 4)
    return tf.minimum(size, 2**32 - size)  # A negative height means that the top row comes first.
