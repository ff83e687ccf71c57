"""The FC paper's experiment: a self-attention decoder with no causal mask."""

from keras import ops

from mtsm.layers.base import Cache, Tensor
from mtsm.layers.packing import Packing
from mtsm.models.decoders.transformer import Memories, TransformerDecoder


class UnmaskedDecoder(TransformerDecoder):
    """In training it sees its own targets. In decoding there are no later words to see."""

    causal = False

    def empty_cache(self, rows: Tensor) -> list[Cache]:
        return [(ops.zeros((rows, 0, 1), "int32"),)]

    def hidden_step(
        self, memory: Memories, token_ids: Tensor, position: Tensor, cache: list[Cache]
    ) -> tuple[Tensor, list[Cache]]:
        # A new word changes the keys of earlier ones, so the cache holds their ids alone.
        prefixes = ops.concatenate([cache[0][0], ops.cast(token_ids, "int32")[:, None, None]], 1)
        packing = Packing(ops.ones_like(prefixes[..., 0]))
        x = packing.unpack(self.hidden_states(prefixes[..., 0], memory, packing))
        return x[:, -1], [(prefixes,)]

    def step_logits(self, token_ids: Tensor, memory: Memories, packing: Packing) -> Tensor:
        # Without a causal mask, each prefix needs its own row, or it would see later words.
        positions, length = ops.arange(packing.length), packing.length
        visible = ops.logical_and(packing.mask[:, :, None], positions[:, None] >= positions)
        prefixes = Packing(ops.reshape(visible, (-1, length)))
        x = self.hidden_states(ops.repeat(token_ids, length, axis=0), memory, prefixes)
        last = ops.cumsum(packing.positions + 1) - 1
        return self.embedding.logits(ops.take(x, last, axis=0))

    def attention_weights(self, token_ids: Tensor, memory: Memories) -> Tensor:
        weights = []
        for length in range(1, token_ids.shape[1] + 1):  # As above: one pass for each prefix.
            weights.append(super().attention_weights(token_ids[:, :length], memory)[:, -1])
        return ops.stack(weights, axis=1)
