"""The dense layers' products in a search, which has a few dozen rows."""

import tensorflow as tf

from mtsm.layers.dense import Dense


def project_few_rows(layer: Dense, x: tf.Tensor) -> tf.Tensor:
    """Return xW + b, without a gradient. oneDNN's fusion of the two is a fifth slower here."""
    is_plain = layer.compute_dtype == "float32" and layer.bias is not None
    if not is_plain or tf.config.get_visible_devices("GPU"):
        return layer.project(x)
    return tf.nn.bias_add(tf.raw_ops.PreventGradient(input=x @ layer.kernel), layer.bias)
