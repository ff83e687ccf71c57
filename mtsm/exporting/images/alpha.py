"""Transparency, as `mtsm.images.appearance` treats it."""

import tensorflow as tf

from mtsm.images.appearance import GREY, NEARLY_WHITE, WHITE_SHARE


def over_background(pixels: tf.Tensor) -> tf.Tensor:
    """Return uint8 RGB or RGBA pixels as RGB."""

    def blend() -> tf.Tensor:
        is_visible = pixels[..., 3] >= 128
        is_white = is_visible & (tf.reduce_min(pixels[..., :3], axis=-1) >= NEARLY_WHITE)
        white, visible = (
            tf.math.count_nonzero(x, dtype=tf.float64) for x in (is_white, is_visible)
        )
        is_lost = ~tf.reduce_all(is_visible) & (white > WHITE_SHARE * visible)
        background = tf.cast(tf.where(is_lost, GREY, 255), tf.uint16)
        wide = tf.cast(pixels, tf.uint16)  # Floats would take twice the memory.
        colours, alpha = wide[..., :3], wide[..., 3:]
        return tf.cast((colours * alpha + background * (255 - alpha) + 127) // 255, tf.uint8)

    return tf.cond(tf.shape(pixels)[-1] == 4, blend, lambda: pixels)
