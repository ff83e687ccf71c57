"""A GIF's first frame.

TensorFlow unpacks every frame, and paints transparency black. So it is handed a GIF of the first
frame alone, whose colours are their own indices, and the palette is applied here.
"""

import numpy as np
import tensorflow as tf

from mtsm.exporting.images.binary import Bytes, Header, int64, section, walk

_EXTENSION, _CONTROL, _FRAME = 0x21, 0xF9, 0x2C
_HAS_PALETTE, _INTERLACED = 0x80, 0x40
_MAX_EXTENSIONS = 16
_GREYS = np.repeat(np.arange(256, dtype="uint8")[:, None], 3, axis=1)


def matches(start: Bytes) -> tf.Tensor:
    return start.has(0, b"GIF87a") | start.has(0, b"GIF89a")


def read_header(data: tf.Tensor) -> Header:
    file = Bytes(data, little=True)
    frame, _ = _first_frame(file)
    size = tf.where(file.number(frame) == _FRAME, _canvas(file, frame), int64(0))
    return Header(size[0], size[1], int64(0))


def decode(data: tf.Tensor) -> tf.Tensor:
    file = Bytes(data, little=True)
    frame, transparent = _first_frame(file)
    flags, size = file.number(frame + 9), section(data, frame + 5, 4)
    start = frame + 10 + _palette_bytes(flags)
    single_frame = [
        *(b"GIF87a", size, b"\xf7\0\0" + _GREYS.tobytes()),
        *(b",\0\0\0\0", size, tf.where(flags & _INTERLACED > 0, b"\x40", b"\0")),
        *(section(data, start, _after_blocks(file, start + 1) - start), b";"),
    ]
    indices = tf.io.decode_gif(tf.strings.join(single_frame))[0, :, :, 0]

    corner, sides = _frame_rectangle(file, frame)
    margins = tf.stack([corner, _canvas(file, frame) - corner - sides], axis=1)[::-1]
    background = tf.cast(tf.maximum(transparent, 0), tf.uint8)
    indices = tf.pad(indices, margins, constant_values=background)

    is_local = flags >= _HAS_PALETTE
    palette = tf.reshape(file.take(tf.where(is_local, frame + 10, int64(13)), 768), (256, 3))
    entries = tf.range(256, dtype=tf.int64)[:, None]
    length = _palette_bytes(tf.where(is_local, flags, file.number(10)))
    palette = tf.where(entries * 3 < length, palette, _GREYS)
    palette = tf.where(entries == transparent, np.uint8(255), palette)
    return tf.gather(palette, tf.cast(indices, tf.int32))


def _canvas(file: Bytes, frame: tf.Tensor) -> tf.Tensor:
    """Return the width and height, grown to hold a first frame that extends past them."""
    corner, sides = _frame_rectangle(file, frame)
    return tf.maximum(file.number([6, 8], 2), corner + sides)


def _frame_rectangle(file: Bytes, frame: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    return file.number(frame + int64([1, 3]), 2), file.number(frame + int64([5, 7]), 2)


def _palette_bytes(flags: tf.Tensor) -> tf.Tensor:
    return tf.where(flags >= _HAS_PALETTE, 6 * 2 ** (flags % 8), int64(0))


def _first_frame(file: Bytes) -> tuple[tf.Tensor, tf.Tensor]:
    """Return its offset, and its transparent index or -1."""

    def step(at: tf.Tensor, transparent: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        has_index = (file.number(at + 1) == _CONTROL) & (file.number(at + 3) % 2 == 1)
        return _after_blocks(file, at + 2), tf.where(has_index, file.number(at + 6), transparent)

    start = 13 + _palette_bytes(file.number(10)), int64(-1)
    return tf.while_loop(
        lambda at, _: file.number(at) == _EXTENSION, step, start, maximum_iterations=_MAX_EXTENSIONS
    )


def _after_blocks(file: Bytes, start: tf.Tensor) -> tf.Tensor:
    """Return the end of a chain of length-prefixed blocks, which an empty block terminates."""

    def step(at: tf.Tensor) -> tf.Tensor:
        # Nearly all blocks have the same length, so a run of them is skipped in one step.
        length = file.number(at)
        next_lengths = file.number(at + (length + 1) * tf.range(1024, dtype=tf.int64))
        run = tf.reduce_sum(tf.math.cumprod(tf.cast(next_lengths == length, tf.int64)))
        return at + (length + 1) * run

    return walk(start, lambda at: file.number(at) > 0, step) + 1
