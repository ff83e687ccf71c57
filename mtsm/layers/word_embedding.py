"""From token ids to rows, and from rows to logits."""

from typing import Any

import keras
import numpy as np
from keras import ops

from mtsm.layers.base import Tensor, small_normal


@keras.saving.register_keras_serializable(package="mtsm")
class WordEmbedding(keras.layers.Layer):
    """Scaled word vectors plus sinusoidal positions, and the projection back to the vocabulary.

    Args:
        vocabulary_size: Special tokens included.
        width: Of the model; even.
        tied: Whether `logits` reuses the input embeddings rather than a separate table.

    Example:

    ```python
    embedding = WordEmbedding(100, 8)
    embedding.logits(embedding(np.array([1, 7, 9]), np.arange(3))).shape  # (3, 100)
    ```
    """

    def __init__(self, vocabulary_size: int, width: int, tied: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.vocabulary_size, self.width, self.tied = vocabulary_size, width, tied

        def new_table(name: str) -> keras.Variable:
            shape = vocabulary_size, width  # Without autocast, only the looked-up rows are cast.
            return self.add_weight(shape, small_normal(width), autocast=False, name=name)

        self.table = new_table("table")
        self.output_table = None if tied else new_table("output_table")
        self.bias = self.add_weight((vocabulary_size,), "zeros", autocast=False, name="bias")
        self.built = True

    def call(self, token_ids: Tensor, positions: Tensor) -> Tensor:
        words = (
            ops.cast(ops.take(self.table, token_ids, axis=0), self.compute_dtype) * self.width**0.5
        )
        frequencies = (10000.0 ** (-np.arange(0, self.width, 2) / self.width)).astype("float32")
        angles = ops.cast(positions, "float32")[..., None] * frequencies
        sinusoids = ops.concatenate([ops.sin(angles), ops.cos(angles)], axis=-1)
        return words + ops.cast(sinusoids, self.compute_dtype)

    def output_kernel(self) -> Tensor:
        """Return the projection as (width, vocabulary), the fastest layout for a few rows."""
        table = self.table if self.tied else self.output_table
        return ops.transpose(ops.cast(table, self.compute_dtype))

    def logits(self, x: Tensor, kernel: Tensor | None = None) -> Tensor:
        """Return float32 scores (tokens, vocabulary) for rows (tokens, width)."""
        kernel = self.output_kernel() if kernel is None else kernel
        return ops.cast(ops.matmul(x, kernel), "float32") + self.bias
