"""JPEG: colour, greyscale and CMYK."""

import functools

import tensorflow as tf

from mtsm.exporting.images.binary import MAX_STEPS, Bytes, Header, int64, is_in, section, split_at
from mtsm.exporting.images.orientation import EXIF_PREFIX, read_orientation
from mtsm.images.opening import ZERO_TAIL

_FRAMES = [marker for marker in range(0xFFC0, 0xFFD0) if marker not in (0xFFC4, 0xFFC8, 0xFFCC)]
_WITHOUT_LENGTH = [*range(0xFFD0, 0xFFDA), 0xFFFF]
_SCAN, _APP1 = 0xFFDA, 0xFFE1
_RATIOS = 1, 2, 4, 8
_ADOBE_START = b"\xff\xd8\xff\xee\0\x0eAdobe\0\x64\0\0\0\0\0"


def matches(start: Bytes) -> tf.Tensor:
    return start.has(0, b"\xff\xd8\xff")


def read_header(data: tf.Tensor) -> Header:
    # The segments are walked, because an embedded thumbnail has a size and EXIF of its own.
    file = Bytes(data)

    def is_before_scan(at: tf.Tensor, *_: tf.Tensor) -> tf.Tensor:
        return (at < file.size) & (file.number(at, 2) != _SCAN)

    def step(at: tf.Tensor, frame: tf.Tensor, exif: tf.Tensor) -> tuple[tf.Tensor, ...]:
        marker, length = file.number(at, 2), tf.maximum(file.number(at + 2, 2), 2)
        is_segment = (marker >= 0xFFC0) & ~is_in(marker, *_WITHOUT_LENGTH)
        is_exif = (marker == _APP1) & file.has(at + 4, EXIF_PREFIX)
        return (
            at + tf.where(is_segment, 2 + length, int64(1)),  # Decoders step over stray bytes.
            tf.where(is_in(marker, *_FRAMES), tf.minimum(frame, at), frame),
            tf.where(is_exif, tf.minimum(exif, at), exif),
        )

    start = int64(2), file.size, file.size
    end, frame, exif = tf.while_loop(is_before_scan, step, start, maximum_iterations=MAX_STEPS)
    tags = section(data, exif + 4, file.number(exif + 2, 2))
    orientation = read_orientation(tags, section(data, 0, end))
    tail = section(data, tf.maximum(file.size - len(ZERO_TAIL), 0), -1)
    scan = section(data, end, -1)
    is_cut_off = (tail == ZERO_TAIL) & (split_at(scan, b"\xff\xd9")[0] == scan)
    width = tf.where(is_cut_off, int64(0), file.number(frame + 7, 2))
    return Header(width, file.number(frame + 5, 2), orientation)


def decode(data: tf.Tensor, min_side: int | None = None) -> tf.Tensor:
    # Pillow takes all CMYK to be inverted, as Adobe's is. TensorFlow needs the segment to say so.
    shape = tf.io.extract_jpeg_shape(data)
    data = tf.cond(shape[2] == 4, lambda: _ADOBE_START + section(data, 2, -1), lambda: data)
    # The method is Pillow's, and so is the choice of the ratio.
    at_ratio = functools.partial(tf.io.decode_jpeg, data, 3, dct_method="INTEGER_ACCURATE")
    if min_side is None:
        return at_ratio()
    halvings = tf.reduce_sum(tf.cast(tf.reduce_min(shape[:2]) // min_side >= _RATIOS[1:], tf.int32))
    return tf.switch_case(halvings, [functools.partial(at_ratio, ratio) for ratio in _RATIOS])
