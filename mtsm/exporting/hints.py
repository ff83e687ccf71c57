"""A request's encoded images to their hinted prompts, in the SavedModel's graph."""

import itertools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from mtsm.concepts.recogniser import Recogniser
from mtsm.exporting.regions import extract_regions
from mtsm.text.prompts import HINTS_OPENING
from mtsm.text.subwords import CAPTION_PROMPT, Subwords
from mtsm.vision.region_extractor import RegionExtractor

_PADDING = -1


def hinted_prompts(
    tower: RegionExtractor, tokenizer: Subwords, image_bytes: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return `prompt_ids` and `prompt_mask`. A bad image gets no hints."""
    recogniser, regions = Recogniser.shipped(), extract_regions(tower, image_bytes)
    # Rounded as the store rounds them, and as `image_embedding` does.
    whole = tf.cast(tf.cast(regions["features"][:, 0], tf.float16), tf.float32)
    confidences, _ = recogniser.probabilities(tf.math.l2_normalize(whole, axis=-1))
    hints = recogniser.hint_indices(confidences)
    hints = tf.where(regions["num_regions"][:, None] > 0, hints, -1)
    return prompts_of(hints, recogniser.names, tokenizer)


def prompts_of(
    hints: tf.Tensor, names: Sequence[str], tokenizer: Subwords
) -> tuple[tf.Tensor, tf.Tensor]:
    """The twin of `hint_inputs`, for indices (images, 2) of names, with -1 for none.

    The tokenizer is no TensorFlow op. It splits at spaces and punctuation first, so the prompt's
    tokens are those of its parts.
    """
    plain, (instruction,) = tokenizer.chat().after_image, tokenizer.text_ids([CAPTION_PROMPT])
    first, second = tf.unstack(hints + 1, 2, axis=1)
    parts = (
        ([plain[:1]], tf.zeros_like(first)),
        (tokenizer.text_ids(["", *(f"{HINTS_OPENING} {name}" for name in names)]), first),
        (tokenizer.text_ids(["", *(f", {name}" for name in names)]), second),
        (tokenizer.text_ids([CAPTION_PROMPT, f". {CAPTION_PROMPT}"]), tf.minimum(first, 1)),
        ([plain[1 + len(instruction) :]], tf.zeros_like(first)),
    )
    token_ids = tf.concat([tf.gather(_table(rows), chosen) for rows, chosen in parts], axis=1)
    is_real = tf.cast(token_ids != _PADDING, tf.int32)
    longest = tf.reduce_max(tf.pad(tf.reduce_sum(is_real, axis=1), [[0, 1]]))
    order = tf.math.top_k(is_real, longest).indices  # Of equal values the first wins.
    token_ids = tf.gather(token_ids, order, batch_dims=1)
    mask = token_ids != _PADDING
    return tf.where(mask, token_ids, tokenizer.special_ids.pad), mask


def _table(rows: Sequence[list[int]]) -> np.ndarray:
    return np.array(list(itertools.zip_longest(*rows, fillvalue=_PADDING)), np.int32).T
