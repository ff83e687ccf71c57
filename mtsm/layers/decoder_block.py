"""One layer of the decoder."""

from typing import Any

import keras

from mtsm.layers.base import Cache, Tensor
from mtsm.layers.block import Block
from mtsm.layers.cross_attention import CrossAttention, Memory
from mtsm.layers.packing import Packing


@keras.saving.register_keras_serializable(package="mtsm")
class DecoderBlock(Block):
    """A `Block` over packed words, with attention to the regions between its two sub-layers.

    Args:
        mixer: Has `empty_cache` and `step` besides `call_packed`, as a causal `SelfAttention` does.
        num_heads: Of the attention to the regions.
        linked: Whether the block has that attention at all.

    Example:

    ```python
    block = DecoderBlock(SelfAttention(8, 2, causal=True), num_heads=2, inner_width=32)
    memory = block.project_memory(np.ones((3, 8)), Packing(np.ones((1, 3))))
    x, cache = block.step(np.ones((5, 8)), memory, block.mixer.empty_cache(5))
    ```
    """

    def __init__(
        self, mixer: keras.layers.Layer, num_heads: int, linked: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(mixer, **kwargs)
        self.num_heads, self.linked = num_heads, linked
        if linked:
            self.cross_attention = CrossAttention(self.width, num_heads, dtype=self.dtype_policy)
            self.cross_residual = self.new_residual()

    def project_memory(self, regions: Tensor, packing: Packing) -> Memory | None:
        """Return the encoded regions' keys and values, if the block is linked to them."""
        return self.cross_attention.project_memory(regions, packing) if self.linked else None

    def call(
        self, x: Tensor, memory: Memory | None, packing: Packing, training: bool = False
    ) -> Tensor:
        update = self.mixer.call_packed(self.mixer_residual.prepare(x), packing)
        return self._after_mixer(x, update, memory, packing, training)

    def step(
        self, x: Tensor, memory: Memory | None, cache: Cache, running: Packing | None = None
    ) -> tuple[Tensor, Cache]:
        """Take one new word for each row, or each `running` one, and return the new cache too."""
        update, cache = self.mixer.step(self.mixer_residual.prepare(x), cache, running)
        return self._after_mixer(x, update, memory, running, training=False), cache

    def attention_weights(self, x: Tensor, memory: Memory, packing: Packing) -> Tensor:
        """Take what `call` takes, and return the weights of a linked block's cross-attention."""
        update = self.mixer.call_packed(self.mixer_residual.prepare(x), packing)
        x = self.mixer_residual(x, update)
        return self.cross_attention.attention_weights(
            self.cross_residual.prepare(x), memory, packing
        )

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"num_heads": self.num_heads, "linked": self.linked}

    def _after_mixer(
        self,
        x: Tensor,
        update: Tensor,
        memory: Memory | None,
        packing: Packing | None,
        training: bool,
    ) -> Tensor:
        x = self.mixer_residual(x, update, training=training)
        if self.linked:
            update = self.cross_attention(self.cross_residual.prepare(x), memory, packing=packing)
            x = self.cross_residual(x, update, training=training)
        return self.feed_forward(x, training)
