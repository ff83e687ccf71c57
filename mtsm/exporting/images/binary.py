"""Reading a binary file with graph ops that cannot fail, whatever the file holds."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

MAX_STEPS = 4096  # Of a walk over a file's segments. No real file comes near it.


class Header(NamedTuple):
    """What is known before decoding. A size of zero means that the file is damaged."""

    width: tf.Tensor
    height: tf.Tensor
    orientation: tf.Tensor  # EXIF's 1 to 8, or 0 for none


class Bytes:
    """A vector of bytes that reads as zeros past its end. Offsets and numbers are int64.

    Args:
        data: A scalar string, or a vector of uint8.
        little: Whether numbers are little-endian.
    """

    def __init__(self, data: tf.Tensor, little: bool | tf.Tensor = False) -> None:
        values = tf.io.decode_raw(data, tf.uint8) if data.dtype == tf.string else data
        self.size = tf.size(values, tf.int64)
        self.values, self.little = tf.pad(values, [[0, 1]]), little

    def take(self, offset: Any, count: int) -> tf.Tensor:
        """Return (..., count) bytes from each offset (...)."""
        indices = int64(offset)[..., None] + int64(list(range(count)))
        return tf.gather(self.values, tf.minimum(indices, self.size))

    def number(self, offset: Any, count: int = 1) -> tf.Tensor:
        """Return the unsigned number of `count` bytes at each offset."""
        weights = [256**power for power in range(count)]
        ordered = tf.where(self.little, int64(weights), int64(weights[::-1]))
        return tf.reduce_sum(tf.cast(self.take(offset, count), tf.int64) * ordered, axis=-1)

    def has(self, offset: Any, literal: bytes) -> tf.Tensor:
        """Say whether `literal` is at the offset."""
        return tf.reduce_all(self.take(offset, len(literal)) == list(literal))


def int64(value: Any) -> tf.Tensor:
    """Return an offset or a size as a tensor."""
    return tf.convert_to_tensor(value, tf.int64)


def is_in(value: tf.Tensor, *choices: int) -> tf.Tensor:
    """Say whether a scalar is one of the choices."""
    return tf.reduce_any(value == int64(choices))


def section(data: tf.Tensor, start: Any, length: Any) -> tf.Tensor:
    """Return a substring, clipped to the string's end. A length of -1 takes the rest."""
    size = tf.cast(tf.strings.length(data), tf.int64)
    return tf.strings.substr(data, tf.minimum(int64(start), size), int64(length))


def split_at(data: tf.Tensor, marker: bytes) -> tuple[tf.Tensor, tf.Tensor]:
    """Return what precedes and follows the first `marker`. Without one, nothing follows."""
    parts = tf.raw_ops.StringSplitV2(input=data[None], sep=marker, maxsplit=1).values
    parts = tf.concat([parts, ["", ""]], axis=0)
    return parts[0], parts[1]


def png_chunk(data: tf.Tensor, start: bytes) -> tf.Tensor:
    """Return the rest of the first PNG chunk whose type and data begin with `start`, if any."""
    before, rest = split_at(data, start)
    length_at = tf.maximum(tf.cast(tf.strings.length(before), tf.int64) - 4, 0)
    length = Bytes(section(before, length_at, 4)).number(0, 4)
    return section(rest, 0, tf.maximum(length + 4 - len(start), 0))


def inflate(stream: tf.Tensor) -> tf.Tensor:
    """Return what a zlib stream holds, or nothing if it is damaged."""
    return attempt(lambda x: tf.io.decode_compressed(x, "ZLIB"), stream, "")


def walk(start: Any, condition: Callable[..., Any], step: Callable[..., Any]) -> tf.Tensor:
    """Apply `step` from `start` while `condition` holds, and return the final offset."""
    ends = tf.while_loop(condition, step, [int64(start)], maximum_iterations=MAX_STEPS)
    return tf.nest.flatten(ends)[0]


def attempt(function: Callable[[tf.Tensor], tf.Tensor], data: tf.Tensor, fallback: Any) -> Any:
    """Return `function(data)`, or `fallback` if it fails. Only tf.data can catch an op's error."""
    results = tf.data.Dataset.from_tensors(data)
    results = results.map(tf.autograph.experimental.do_not_convert(function)).ignore_errors()
    return results.concatenate(tf.data.Dataset.from_tensors(fallback)).take(1).get_single_element()
