"""One layer of the encoder."""

import keras

from mtsm.layers.base import Tensor
from mtsm.layers.block import Block
from mtsm.layers.packing import Packing
from mtsm.layers.padded import PackedLayer


@keras.saving.register_keras_serializable(package="mtsm")
class EncoderBlock(Block, PackedLayer):
    """One layer of the papers' encoders: a mixer and a feed-forward layer, each with its residual.

    It is called as its mixer is: with `features`, any `boxes`, and any `mask`.

    Args:
        mixer: A `GeometricAttention`, `SelfAttention` or `FullyConnected`. With None, the stem
            before the block is its first sub-module, as in the FC paper. That has no residual
            connection, because its input is wider than its output.
        inner_width: Of the feed-forward layer.
        dropout: On each sub-layer's output.
        norm_first: Normalise before each sub-layer, instead of after each sum.
        width: Of a block whose mixer is None.

    Example:

    ```python
    features, boxes = keras.Input((None, 2048)), keras.Input((None, 4))
    x = mtsm.layers.FeatureStem(2048, 64)(keras.layers.Masking()(features))
    geometry = mtsm.layers.BoxGeometry()(boxes)
    for _ in range(2):
        x = mtsm.layers.EncoderBlock(mtsm.layers.GeometricAttention(64, 8), 256)(x, geometry)
    keras.Model([features, boxes], x).output_shape  # (None, None, 64)
    ```
    """

    def call_packed(
        self, x: Tensor, packing: Packing, geometry: Tensor | None = None, training: bool = False
    ) -> Tensor:
        if self.mixer is None:
            return self.feed_forward(self.mixer_residual.norm(x), training)
        update = self.mixer.call_packed(self.mixer_residual.prepare(x), packing, geometry)
        return self.feed_forward(self.mixer_residual(x, update, training=training), training)
