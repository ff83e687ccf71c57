"""One image's bytes to upright pixels, or to an error status."""

import functools
from types import ModuleType

import tensorflow as tf

from mtsm.exporting.images import bmp, gif, jpeg, png, webp
from mtsm.exporting.images.binary import Bytes, attempt, int64, section
from mtsm.exporting.images.colour import in_srgb
from mtsm.exporting.images.orientation import upright
from mtsm.runtimes.tf_serving.protocol import MAX_PIXELS, MAX_SIDE

# Each has `matches` and `read_header`, which never fail, and `decode`, which may.
_FORMATS = {"JPEG": jpeg, "PNG": png, "GIF": gif, "BMP": bmp, "WebP": webp}

_MESSAGES = [
    "",
    "The image is empty.",
    "The image is not JPEG, PNG, GIF, BMP or WebP.",
    f" pixels. The limit is {MAX_PIXELS // 10**6} megapixels, and {MAX_SIDE} a side.",
    *(
        f"The {name} image cannot be decoded: it is cut off, damaged or of an unsupported kind."
        for name in _FORMATS
    ),
]
_READ, _EMPTY, _UNKNOWN, _TOO_LARGE, _DAMAGED = range(5)


def read_image(data: tf.Tensor, min_side: int | None = None) -> tuple[tf.Tensor, tf.Tensor]:
    """Return uint8 (height, width, 3) pixels, empty on failure, and an outcome for `explain`.

    The outcome is three numbers, because a loop that gathers strings fails on a GPU.
    `min_side` is `load_image`'s.
    """
    start = Bytes(section(data, 0, 32))
    matches = tf.stack([*(module.matches(start) for module in _FORMATS.values()), True])

    def unknown_format() -> tuple[tf.Tensor, tf.Tensor]:
        return _no_pixels(), tf.where(data == "", int64([_EMPTY, 0, 0]), int64([_UNKNOWN, 0, 0]))

    readers = [
        functools.partial(_read, data, module, _DAMAGED + index, min_side)
        for index, module in enumerate(_FORMATS.values())
    ]
    first = tf.cast(tf.where(matches)[0, 0], tf.int32)
    pixels, outcome = tf.switch_case(first, [*readers, unknown_format])
    return tf.ensure_shape(in_srgb(pixels, data), (None, None, 3)), outcome


def explain(outcomes: tf.Tensor) -> tf.Tensor:
    """Return the error of each of the outcomes (images, 3), which is empty on success."""
    statuses, sides = outcomes[:, 0], tf.strings.as_string(outcomes[:, 1:])
    sizes = tf.strings.join(["The image is too large: ", sides[:, 0], " x ", sides[:, 1]])
    return tf.where(statuses == _TOO_LARGE, sizes, "") + tf.gather(_MESSAGES, statuses)


def _read(
    data: tf.Tensor, module: ModuleType, damaged_status: int, min_side: int | None
) -> tuple[tf.Tensor, tf.Tensor]:
    width, height, orientation = module.read_header(data)
    is_too_large = (tf.maximum(width, height) > MAX_SIDE) | (width * height > MAX_PIXELS)

    def decode() -> tf.Tensor:
        function = (
            functools.partial(jpeg.decode, min_side=min_side) if module is jpeg else module.decode
        )
        return upright(attempt(function, data, _no_pixels()), orientation)

    pixels = tf.cond((width * height > 0) & ~is_too_large, decode, _no_pixels)
    failure = tf.where(is_too_large, _TOO_LARGE, damaged_status)
    status = tf.where(tf.size(pixels) > 0, _READ, failure)
    return pixels, tf.stack([tf.cast(status, tf.int64), width, height])


def _no_pixels() -> tf.Tensor:
    return tf.zeros((0, 0, 3), tf.uint8)
