"""PNG of any depth, with alpha, a palette or a transparent colour."""

import functools

import tensorflow as tf

from mtsm.exporting.images.alpha import over_background
from mtsm.exporting.images.binary import Bytes, Header, inflate, int64, png_chunk, section, split_at
from mtsm.exporting.images.orientation import read_orientation

_HAS_ALPHA = 4  # A bit of the colour type.
# ImageMagick keeps EXIF as hexadecimal text, plain or compressed.
_PLAIN_PROFILE = b"tEXtRaw profile type exif\0"
_COMPRESSED_PROFILE = b"zTXtRaw profile type exif\0\0"
_MAX_PROFILE = 2**17


def matches(start: Bytes) -> tf.Tensor:
    return start.has(0, b"\x89PNG\r\n\x1a\n")


def read_header(data: tf.Tensor) -> Header:
    # Chunks are searched for, because a walk would take a step for every 8 kB of pixels.
    exif = split_at(data, b"eXIf")[1]
    start = Bytes(section(exif, 0, 2))
    is_exif = start.has(0, b"II") | start.has(0, b"MM") | start.has(0, b"Ex")
    tags = tf.cond(is_exif, lambda: tf.io.decode_raw(exif, tf.uint8), lambda: _profile(data))
    file = Bytes(section(data, 0, 24))
    size = tf.where(file.has(12, b"IHDR"), file.number([16, 20], 4), int64(0))
    return Header(size[0], size[1], read_orientation(tags, data))


def decode(data: tf.Tensor) -> tf.Tensor:
    has_alpha = Bytes(section(data, 25, 1)).number(0) & _HAS_ALPHA > 0
    has_key = split_at(split_at(data, b"IDAT")[0], b"tRNS")[1] != ""
    read = functools.partial(tf.io.decode_png, data)
    # Asked for four channels, TensorFlow makes an opaque image of under 8 bits nearly transparent.
    return tf.cond(has_alpha | has_key, lambda: over_background(read(4)), lambda: read(3))


def _profile(data: tf.Tensor) -> tf.Tensor:
    """Return the bytes of ImageMagick's EXIF profile, if there is one."""
    stream = section(png_chunk(data, _COMPRESSED_PROFILE), 0, _MAX_PROFILE)
    text = tf.cond(stream != "", lambda: inflate(stream), lambda: png_chunk(data, _PLAIN_PROFILE))
    text = section(text, 0, _MAX_PROFILE)
    for _ in ("empty line", "name", "length"):
        text = split_at(text, b"\n")[1]
    digits = tf.cast(tf.io.decode_raw(text, tf.uint8), tf.int32)
    digits = tf.boolean_mask(digits, digits != ord("\n"))
    nibbles = digits % 16 + 9 * (digits // 64)
    pairs = tf.reshape(nibbles[: tf.size(nibbles) // 2 * 2], (-1, 2))
    return tf.cast(pairs[:, 0] * 16 + pairs[:, 1], tf.uint8)
