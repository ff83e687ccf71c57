"""LoRA (Hu et al., 2021): a frozen matrix, and a trained update of low rank."""

from typing import Any, NamedTuple

import keras
from keras import ops

from mtsm.layers.base import Tensor


class Frozen:
    """A pretrained weight that Keras does not track, so no model trains, copies or saves it."""

    def __init__(self, value: Any, dtype: str) -> None:
        self.variable = keras.Variable(value, dtype=dtype, trainable=False, autocast=False)


class AdaptedMatrix(NamedTuple):
    """W, A and B as tensors. A merged adapter has W alone."""

    frozen: Tensor
    down: Tensor | None = None
    up: Tensor | None = None

    def project(self, x: Tensor, scale: Tensor) -> Tensor:
        """Return x W + scale · x A B, in W's type."""
        x = ops.cast(x, self.frozen.dtype)
        y = ops.matmul(x, self.frozen)
        if self.down is None:
            return y
        # Not x (W + A B): its gradient would take a product of W's whole size.
        low_rank = ops.matmul(x, ops.cast(self.down, x.dtype)) * ops.cast(scale, x.dtype)
        return y + ops.matmul(low_rank, ops.cast(self.up, x.dtype))


class LowRankAdapter(keras.layers.Layer):
    """Computes x W + scale · x A B. B starts at zero, so at first it is the frozen layer.

    Args:
        frozen: W, (inputs, outputs), in the layer's compute type.
        rank: Of A and B.

    Example:

    ```python
    layer = LowRankAdapter(Frozen(np.ones((8, 4)), "float32"), rank=2)
    layer(np.ones((3, 8)), scale=1.0).shape  # (3, 4)
    ```
    """

    def __init__(self, frozen: Frozen, rank: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.frozen, self.is_merged = frozen, False
        inputs, outputs = frozen.variable.shape
        uniform = keras.initializers.RandomUniform(-(inputs**-0.5), inputs**-0.5)
        self.down = self.add_weight((inputs, rank), uniform, autocast=False, name="down")
        self.up = self.add_weight((rank, outputs), "zeros", autocast=False, name="up")
        self.built = True

    def call(self, x: Tensor, scale: Tensor) -> Tensor:
        return self.tensors().project(x, scale)

    def tensors(self) -> AdaptedMatrix:
        """Return its weights as they are now."""
        weights = [self.frozen.variable, *([] if self.is_merged else [self.down, self.up])]
        return AdaptedMatrix(*map(ops.convert_to_tensor, weights))

    def merge(self, scale: float) -> None:
        """Add the update to a copy of W, for inference. `scale` is fixed from then on."""
        if scale:
            merged = ops.cast(self.frozen.variable, "float32") + scale * ops.matmul(
                self.down, self.up
            )
            self.frozen = Frozen(ops.convert_to_numpy(merged), self.compute_dtype)
        self.is_merged = True
