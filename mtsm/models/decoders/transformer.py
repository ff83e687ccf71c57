"""The right half of the papers' figure: word embeddings, decoder blocks and the output layer."""

from typing import Any

import keras
from keras import ops

from mtsm.decoding.stepping import StepFunction
from mtsm.layers.base import Cache, Tensor
from mtsm.layers.cross_attention import Memory
from mtsm.layers.decoder_block import DecoderBlock
from mtsm.layers.packing import Packing
from mtsm.layers.word_embedding import WordEmbedding
from mtsm.models.decoders.decoder import Decoder
from mtsm.models.encoder import EncodedRegions
from mtsm.models.parts import block_arguments, final_norm, make_mixer
from mtsm.models.summary import Row
from mtsm.settings.groups import ModelSettings

Memories = list[Memory | None]  # One for each block. None if it is not linked to the regions.


class TransformerDecoder(Decoder):
    """Blocks with masked self-attention or an FC sub-module, and cross-attention to the regions."""

    causal = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        settings, policy, count = (
            self.settings,
            self.dtype_policy.name,
            self.settings.decoder_layers,
        )
        self.embedding = WordEmbedding(
            len(self.tokenizer), settings.width, settings.tie_embeddings, dtype=policy
        )
        self.blocks = [
            DecoderBlock(
                make_mixer(settings.decoder_mixer, settings, policy, self.causal),
                settings.num_heads,
                linked=index >= count - (settings.linked_layers or count),
                **block_arguments(settings, policy),
            )
            for index in range(count)
        ]
        self.norm = final_norm(settings, policy)
        self.built = True

    def project_memory(self, regions: EncodedRegions) -> Memories:
        packing, sources = Packing(regions.mask), _attended_layers(self.settings)
        packed = {source: packing.pack(regions.layers[source]) for source in sorted(set(sources))}
        pairs = zip(self.blocks, sources, strict=True)
        return [block.project_memory(packed[source], packing) for block, source in pairs]

    def call(
        self, token_ids: Tensor, memory: Memories, packing: Packing, training: bool = False
    ) -> Tensor:
        return self.embedding.logits(self.hidden_states(token_ids, memory, packing, training))

    def hidden_states(
        self, token_ids: Tensor, memory: Memories, packing: Packing, training: bool = False
    ) -> Tensor:
        """Return what `call` gives the output layer: (tokens, width)."""
        x = self.embedding(packing.pack(token_ids), packing.positions)
        x = self.dropout(x, training=training)
        for block, own in zip(self.blocks, memory, strict=True):
            x = block(x, memory=own, packing=packing, training=training)
        return self.norm(x)

    def empty_cache(self, rows: Tensor) -> list[Cache]:
        return [block.mixer.empty_cache(rows) for block in self.blocks]

    def step(
        self, memory: Memories, token_ids: Tensor, position: Tensor, cache: list[Cache]
    ) -> tuple[Tensor, list[Cache]]:
        x, cache = self.hidden_step(memory, token_ids, position, cache)
        return self.embedding.logits(x), cache

    def hidden_step(
        self, memory: Memories, token_ids: Tensor, position: Tensor, cache: list[Cache]
    ) -> tuple[Tensor, list[Cache]]:
        """Return what `step` gives the output layer, (rows, width), and the new cache."""
        return self._hidden_step(memory, token_ids, position, cache, None)

    def _hidden_step(
        self,
        memory: Memories,
        token_ids: Tensor,
        position: Tensor,
        cache: list[Cache],
        running: Packing | None,
    ) -> tuple[Tensor, list[Cache]]:
        token_ids = token_ids if running is None else running.pack(token_ids[:, None])
        x, new_cache = self.embedding(token_ids, ops.convert_to_tensor(position)), []
        for block, own_memory, own_cache in zip(self.blocks, memory, cache, strict=True):
            x, own_cache = block.step(x, own_memory, own_cache, running)
            new_cache.append(own_cache)
        return self.norm(x), new_cache

    def step_function(self, memory: Memories) -> StepFunction:
        if type(self).step is not TransformerDecoder.step:
            return super().step_function(memory)
        output_kernel = self.embedding.output_kernel()
        # In 16 bits, the layers would otherwise cast their weights anew for every word.
        matrices = [w for block in self.blocks for w in block.weights if w.ndim == 2]
        cast = [(matrix, ops.cast(matrix, self.compute_dtype)) for matrix in matrices]

        def step(
            token_ids: Tensor, position: Tensor, cache: Any, running: Packing | None = None
        ) -> tuple[Tensor, list[Cache]]:
            """With `running`, the logits are those rows' alone."""
            with keras.StatelessScope() as scope:
                for pair in cast:
                    scope.add_update(pair)
                if running is None:
                    x, cache = self.hidden_step(memory, token_ids, position, cache)
                else:
                    x, cache = self._hidden_step(memory, token_ids, position, cache, running)
            return self.embedding.logits(x, output_kernel), cache

        return step

    def attention_weights(self, token_ids: Tensor, memory: Memories) -> Tensor:
        """Return the cross-attention weights, as the mean over heads and linked blocks."""
        packing, weights = Packing(token_ids != self.tokenizer.special_ids.pad), []
        x = self.embedding(packing.pack(token_ids), packing.positions)
        for block, own in zip(self.blocks, memory, strict=True):
            if own is not None:
                weights.append(block.attention_weights(x, own, packing))
            x = block(x, memory=own, packing=packing)
        return ops.reshape(sum(weights) / len(weights), (*ops.shape(token_ids), -1))

    def summary_rows(self) -> list[Row]:
        tokens, (table, *output_weights) = (None, None, None), self.embedding.weights
        shape = *tokens, self.settings.width
        return [
            Row("word_embedding", "WordEmbedding", [table], shape),
            *(
                Row.of_block(f"decoder_block_{i}", one, shape)
                for i, one in enumerate(self.blocks, 1)
            ),
            *[Row.of("decoder_norm", self.norm, shape)] * self.settings.norm_first,
            Row("word_logits", "Linear", output_weights, (*tokens, len(self.tokenizer))),
        ]


def _attended_layers(settings: ModelSettings) -> list[int]:
    """Return the encoder layer, from 1, that each decoder layer attends to. 0 is the stem."""
    top, count = settings.encoder_layers, settings.decoder_layers
    if settings.cross_attention == "last":
        return [top] * count
    # Layers pair off from the top. The rest of a deeper decoder attend to the first layer.
    return [max(top - depth, min(top, 1)) for depth in reversed(range(count))]
