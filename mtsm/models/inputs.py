"""A batch, as a `Captioner` takes it."""

import os
from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from mtsm.datasets.dataset import Dataset
from mtsm.errors import SettingsError
from mtsm.layers.base import Tensor

Inputs = Mapping[str, Tensor]  # `features`, `boxes`, `region_mask` and, to train, `token_ids`.

TOKEN_IDS_SPEC = tf.TensorSpec((None, None, None), tf.int32)  # (images, captions, length)


def training_inputs(data: Any) -> Inputs:
    """Return the batch in what `fit` or `evaluate` hands to a step."""
    inputs, targets, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
    _check_batch(inputs, targets)
    if sample_weight is not None:
        raise SettingsError("Sample weights are not supported: every real token counts the same.")
    if len(inputs["token_ids"].shape) == 2:  # One caption an image.
        return {**inputs, "token_ids": inputs["token_ids"][:, None]}
    return inputs


def require_regions(x: Any, y: Any) -> None:
    """Refuse `fit`'s data before Keras does, with a message about arrays, if it holds images."""
    first = x[0] if isinstance(x, list | tuple) and x else x
    if isinstance(first, str | bytes | os.PathLike | list | tuple | Dataset):
        _check_batch(x, y)


def _check_batch(inputs: Any, targets: Any) -> None:
    if not isinstance(inputs, Mapping):
        raise SettingsError(
            "A Captioner trains on dictionaries of `features`, `boxes`, `region_mask` and "
            "`token_ids`, as `mtsm.make_batches` gives them. For images and strings, call `fit` on "
            "an ImageCaptioner, such as `mtsm.load` returns."
        )
    if targets is not None or "token_ids" not in inputs:
        raise SettingsError(
            "A Captioner takes no `y`: its targets are the inputs' own `token_ids`. Put each whole "
            "caption there, from its start token to its end token, as `vocabulary.encode` gives it."
        )
