"""Transparency."""

import tensorflow as tf


def over_white(pixels: tf.Tensor) -> tf.Tensor:
    """Return uint8 RGB or RGBA pixels as RGB."""

    def blend() -> tf.Tensor:
        wide = tf.cast(pixels, tf.uint16)  # Floats would take twice the memory.
        darkness = ((255 - wide[..., :3]) * wide[..., 3:] + 127) // 255
        return tf.cast(255 - darkness, tf.uint8)

    return tf.cond(tf.shape(pixels)[-1] == 4, blend, lambda: pixels)
