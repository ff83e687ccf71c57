"""The cross-entropy that a `Captioner` trains with."""

from typing import Any

import keras
from keras import ops

from mtsm.layers.base import Tensor


@keras.saving.register_keras_serializable(package="mtsm")
class CaptionLoss(keras.losses.Loss):
    """Cross-entropy between token ids (tokens) and logits (tokens, vocabulary).

    Keras's own sparse cross-entropy has no label smoothing.

    Args:
        label_smoothing: The fraction of the target that is spread evenly over the vocabulary.

    Example:

    ```python
    model.compile(optimizer="adam", loss=mtsm.CaptionLoss(label_smoothing=0.1))
    ```
    """

    def __init__(self, label_smoothing: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**{"name": "caption_loss", "dtype": "float32"} | kwargs)
        self.label_smoothing = label_smoothing

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        token_ids = ops.cast(y_true, "int32")
        if not self.label_smoothing:
            return ops.sparse_categorical_crossentropy(token_ids, y_pred, from_logits=True)
        targets = ops.one_hot(token_ids, y_pred.shape[-1])
        return keras.losses.categorical_crossentropy(
            targets, y_pred, from_logits=True, label_smoothing=self.label_smoothing
        )

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"label_smoothing": self.label_smoothing}


def resolve_loss(loss: Any) -> Any:
    """Return the loss to compile with. One that would read logits as probabilities is refused."""
    if loss is None:
        return CaptionLoss()
    if loss in ("sparse_categorical_crossentropy", keras.losses.sparse_categorical_crossentropy):
        return CaptionLoss()
    is_sparse = isinstance(loss, keras.losses.SparseCategoricalCrossentropy)
    if is_sparse and not loss.get_config()["from_logits"]:
        raise ValueError("A Captioner returns logits: give the loss `from_logits=True`.")
    return loss
