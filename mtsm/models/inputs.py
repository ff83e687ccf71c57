"""A batch, as a `Captioner` takes it."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from mtsm.layers.base import Tensor

Inputs = Mapping[str, Tensor]  # `features`, `boxes`, `region_mask` and, to train, `token_ids`.

TOKEN_IDS_SPEC = tf.TensorSpec((None, None, None), tf.int32)  # (images, captions, length)


def training_inputs(data: Any) -> Inputs:
    """Return the batch in what `fit` or `evaluate` hands to a step."""
    inputs, _, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
    if sample_weight is not None:
        raise ValueError("Sample weights are not supported: every real token counts the same.")
    if len(inputs["token_ids"].shape) == 2:  # One caption an image.
        return {**inputs, "token_ids": inputs["token_ids"][:, None]}
    return inputs
