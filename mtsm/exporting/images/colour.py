"""ICC profiles of three curves and a matrix, which those of cameras, phones and editors are."""

import numpy as np
import tensorflow as tf

from mtsm.exporting.images.binary import Bytes, inflate, int64, png_chunk, section, split_at
from mtsm.images.appearance import PROBE

_SEARCHED = 2**20  # A profile comes before the pixels.
_MAX_TAGS = 100
_LEVELS = np.linspace(0, 1, 256, dtype=np.float32)
# sRGB's primaries in the D50 XYZ of a profile.
_SRGB = [[0.43607, 0.38515, 0.14307], [0.22249, 0.71687, 0.06061], [0.01392, 0.09708, 0.71410]]
_FROM_XYZ = np.linalg.inv(_SRGB).astype(np.float32)


def in_srgb(pixels: tf.Tensor, data: tf.Tensor) -> tf.Tensor:
    """Return an image's uint8 pixels, converted if its file has such a profile."""
    profile = Bytes(_profile(section(data, 0, _SEARCHED)))
    rows = 132 + 12 * int64(np.arange(_MAX_TAGS))
    names = tf.where(rows < 132 + 12 * profile.number(128, 4), profile.number(rows, 4), int64(0))

    def offset(name: str) -> tf.Tensor:
        is_it = names == int.from_bytes(name.encode())
        return tf.reduce_max(tf.where(is_it, profile.number(rows + 4, 4), int64(0)))

    is_grey = profile.has(16, b"GRAY")
    primaries = tf.stack([offset(f"{channel}XYZ") for channel in "rgb"])
    at = tf.where(is_grey, offset("kTRC"), [offset(f"{channel}TRC") for channel in "rgb"])
    curves = _curves(profile, at)  # (3, 256)
    to_xyz = _fixed(profile, primaries + 8 + 4 * int64([[0], [1], [2]]))
    matrix = tf.where(is_grey, np.eye(3, dtype=np.float32), _FROM_XYZ @ to_xyz)

    def convert(values: tf.Tensor) -> tf.Tensor:
        flat = tf.cast(tf.reshape(values, (-1, 3)), tf.int32) + 256 * tf.range(3)
        linear = tf.matmul(tf.gather(tf.reshape(curves, [-1]), flat), matrix, transpose_b=True)
        x = tf.clip_by_value(linear, 0, 1)
        encoded = tf.where(x <= 0.0031308, 12.92 * x, 1.055 * x ** (1 / 2.4) - 0.055)
        return tf.reshape(tf.cast(tf.round(255 * encoded), tf.uint8), tf.shape(values))

    change = tf.cast(convert(PROBE), tf.int32) - PROBE.astype(np.int32)
    is_usable = tf.reduce_all(at > 0) & (is_grey | tf.reduce_all(primaries > 0))
    differs = is_usable & (tf.reduce_max(tf.abs(change)) > 2)
    return tf.cond(differs, lambda: convert(pixels), lambda: pixels)


def _profile(data: tf.Tensor) -> tf.Tensor:
    """Return the profile of a JPEG, a PNG or a WebP, with whatever follows it."""
    start, chunk = Bytes(section(data, 0, 34)), png_chunk(data, b"iCCP")
    stream = section(split_at(chunk, b"\0")[1], 1, -1)  # After its name and its method.
    others = tf.where(
        start.has(30, b"ICCP"), section(data, 38, -1), split_at(data, b"ICC_PROFILE\0\1\1")[1]
    )
    return tf.cond(start.has(1, b"PNG") & (chunk != ""), lambda: inflate(stream), lambda: others)


def _curves(profile: Bytes, at: tf.Tensor) -> tf.Tensor:
    """Return the linear value of each level, from a table, a gamma or a parametric curve."""
    at = at[:, None]
    count, kind = profile.number(at + 8, 4), profile.number(at + 8, 2)
    position = _LEVELS * tf.cast(count - 1, tf.float32)
    first = at + 12 + 2 * tf.cast(tf.maximum(position, 0), tf.int64)
    low, high = (tf.cast(profile.number(first + step, 2), tf.float32) / 65535 for step in (0, 2))
    gamma = tf.where(count == 1, tf.cast(profile.number(at + 12, 2), tf.float32) / 256, 1)
    listed = tf.where(
        count > 1, low + (position - tf.floor(position)) * (high - low), _LEVELS**gamma
    )

    g, a, b, c, d, e, f = (_fixed(profile, at + 12 + 4 * index) for index in range(7))
    power = tf.maximum(tf.where(kind == 0, _LEVELS, a * _LEVELS + b), 0) ** g
    e, f = tf.where(kind == 4, e, tf.where(kind == 2, c, 0)), tf.where(kind == 4, f, 0)
    parametric = tf.where((kind >= 3) & (d > _LEVELS), c * _LEVELS + f, power + e)
    return tf.where(profile.number(at, 4) == int.from_bytes(b"para"), parametric, listed)


def _fixed(profile: Bytes, offsets: tf.Tensor) -> tf.Tensor:
    """Return signed numbers with 16 bits after the point."""
    return tf.cast((profile.number(offsets, 4) + 2**31) % 2**32 - 2**31, tf.float32) / 65536
