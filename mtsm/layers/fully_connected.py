"""The FC paper's replacement for self-attention."""

from collections.abc import Sequence
from typing import Any

import keras

from mtsm.layers.base import Cache, Tensor, dense, hidden_layers
from mtsm.layers.packing import Packing
from mtsm.layers.padded import PackedLayer


@keras.saving.register_keras_serializable(package="mtsm")
class FullyConnected(PackedLayer):
    """The FC paper's sub-module: dense layers with ReLU after each (Equations 2 and 3).

    It takes self-attention's place in a block, and treats each position alone.

    Args:
        width: Of the features, in and out.
        hidden_widths: Of the layers in between. The paper's normal sub-module has none, and its
            deep one has three of 2048.

    Example:

    ```python
    layer = mtsm.layers.FullyConnected(8, hidden_widths=(32, 32, 32))
    tuple(layer(np.ones((1, 3, 8))).shape)  # (1, 3, 8)
    ```
    """

    def __init__(self, width: int, hidden_widths: Sequence[int] = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width, widths = width, (width, *hidden_widths)
        self.hidden = hidden_layers(widths, self.dtype_policy)
        self.last = dense(widths[-1], width, self.dtype_policy, activation="relu")
        self.built = True

    def call_packed(
        self,
        x: Tensor,
        packing: Packing | None = None,
        geometry: Tensor | None = None,
        training: bool = False,
    ) -> Tensor:
        for layer in self.hidden:
            x = layer(x)
        return self.last(x)

    def empty_cache(self, rows: Tensor) -> Cache:
        """Return the state before the first word."""
        return ()

    def step(self, x: Tensor, cache: Cache, running: Packing | None = None) -> tuple[Tensor, Cache]:
        """Take one new position, `x` (rows, width)."""
        return self.call_packed(x), cache
