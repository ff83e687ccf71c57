"""WebP: lossy, lossless, with alpha, or an animation's first frame."""

import tensorflow as tf

from mtsm.exporting.images.alpha import over_background
from mtsm.exporting.images.binary import Bytes, Header, int64, section, walk
from mtsm.exporting.images.orientation import read_orientation

_SIDE = 2**14  # A still image's sides have 14 bits.
_FLAGS, _ALPHA, _ANIMATED = 20, 0x10, 0x02  # An offset in the extended header, and two bits there.


def matches(start: Bytes) -> tf.Tensor:
    return start.has(0, b"RIFF") & start.has(8, b"WEBP")


def read_header(data: tf.Tensor) -> Header:
    file = Bytes(data, little=True)
    sizes = {
        b"VP8 ": file.number([26, 28], 2) % _SIDE,
        b"VP8L": file.number(21, 4) // [1, _SIDE] % _SIDE + 1,
        b"VP8X": file.number([24, 27], 3) + 1,
    }
    size = sum(
        tf.where(file.has(12, name), chunk_size, int64(0)) for name, chunk_size in sizes.items()
    )
    exif = walk(
        12,
        lambda at: (at < file.size) & ~file.has(at, b"EXIF"),
        lambda at: at + 8 + (file.number(at + 4, 4) + 1) // 2 * 2,
    )
    tags = section(data, exif + 8, file.number(exif + 4, 4))
    width, height = tf.unstack(size)
    return Header(width, height, read_orientation(tags, data))


def decode(data: tf.Tensor) -> tf.Tensor:
    start = Bytes(section(data, 0, _FLAGS + 1))
    flags = tf.where(start.has(12, b"VP8X"), start.number(_FLAGS), int64(0))

    def opaque_animation() -> tf.Tensor:
        # TensorFlow 2.20 would write its four channels into room for three, and so corrupt the
        # server's memory. With the alpha flag set, it allocates four.
        declared = tf.gather([bytes([value | _ALPHA]) for value in range(256)], flags)
        parts = section(data, 0, _FLAGS), declared, section(data, _FLAGS + 1, -1)
        return _first_frame(tf.strings.join(parts))[..., :3]

    is_at_risk = flags & (_ALPHA | _ANIMATED) == _ANIMATED
    return tf.cond(is_at_risk, opaque_animation, lambda: over_background(_first_frame(data)))


def _first_frame(data: tf.Tensor) -> tf.Tensor:
    # The op takes only the file's own number of channels.
    pixels = tf.raw_ops.DecodeImage(contents=data, channels=0, expand_animations=False)
    return tf.ensure_shape(pixels, (None, None, None))
