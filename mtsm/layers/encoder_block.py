"""One layer of the encoder."""

import keras

from mtsm.layers.base import Tensor
from mtsm.layers.block import Block
from mtsm.layers.packing import Packing


@keras.saving.register_keras_serializable(package="mtsm")
class EncoderBlock(Block):
    """A `Block` over packed regions, which hands the boxes' geometry to its mixer.

    With no mixer, the stem before the block is its first sub-module, as in the FC paper. That has
    no residual connection, because its input is wider than its output.

    Example:

    ```python
    block = EncoderBlock(SelfAttention(8, 2), inner_width=32)
    block(np.ones((3, 8)), packing=Packing(np.ones((1, 3)))).shape  # (3, 8)
    ```
    """

    def call(
        self, x: Tensor, packing: Packing, geometry: Tensor | None = None, training: bool = False
    ) -> Tensor:
        if self.mixer is None:
            return self.feed_forward(self.mixer_residual.norm(x), training)
        update = self.mixer(self.mixer_residual.prepare(x), packing=packing, geometry=geometry)
        return self.feed_forward(self.mixer_residual(x, update, training=training), training)
