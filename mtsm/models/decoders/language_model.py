"""SmolVLM's language model as a decoder. Only its low-rank adapters are trained and stored."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from mtsm.decoding.stepping import StepFunction
from mtsm.errors import SettingsError
from mtsm.layers.base import Tensor
from mtsm.layers.heads import join_heads, mask_to_bias
from mtsm.layers.language_model.llama_block import BlockTensors, LlamaBlock, rms_norm
from mtsm.layers.language_model.low_rank_adapter import Frozen
from mtsm.layers.language_model.prefix_attention import (
    KeysValues,
    Rotation,
    attend_after_prefix,
    attend_within,
)
from mtsm.layers.language_model.token_table import TokenTable
from mtsm.layers.packing import Packing
from mtsm.models.decoders.decoder import Decoder
from mtsm.models.decoders.llama_checkpoint import with_row_scales
from mtsm.models.decoders.llama_step import (
    BlockStep,
    StepContext,
    block_step,
    traced_block_step,
)
from mtsm.models.decoders.llama_weights import load_llama
from mtsm.models.encoder import EncodedRegions
from mtsm.models.subclassing import overrides
from mtsm.models.summary import Row
from mtsm.settings.groups import DecodeSettings
from mtsm.text.prompts import adapter_scale, prompt_inputs
from mtsm.text.subwords import Subwords


class PrefixMemory(NamedTuple):
    """The chat template, the image's tokens and the prompt, read once for all of its captions."""

    blocks: list[KeysValues]
    mask: Tensor  # (images, prefix length)
    region_mask: Tensor  # (images, regions)
    adapter_scale: Tensor
    cue_id: Tensor  # What the start token stands for.


class LanguageModelDecoder(Decoder):
    """A pretrained Llama that reads the regions as tokens, and answers with a caption."""

    tokenizer: Subwords
    fit_batch_size, fit_learning_rate = 4, 5e-4

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if not isinstance(self.tokenizer, Subwords):
            raise SettingsError(
                "A language model needs its own tokens: set text.tokenizer=subwords."
            )
        text, settings = self.tokenizer.settings, self.settings
        self.llama = load_llama(
            text.language_model, text.language_model_revision, self.compute_dtype
        )
        self.sizes, self.chat = self.llama.sizes, self.tokenizer.chat()
        if settings.width != self.sizes.width:
            raise SettingsError(f"{text.language_model} needs model.width={self.sizes.width}.")
        geometric = settings.encoder_mixer == "geometric"
        self.blocks = [
            LlamaBlock(
                weights, self.sizes, settings.adapter_rank, geometric, dtype=self.dtype_policy
            )
            for weights in self.llama.blocks
        ]
        self.embedding = TokenTable(self.llama.embedding)
        self.built = True

    def prompt_inputs(self, decoding: DecodeSettings) -> dict[str, Any]:
        return prompt_inputs(self.tokenizer, decoding)

    def prepare_export(self, decoding: DecodeSettings) -> None:
        table = self.llama.embedding.variable
        rows, scales = with_row_scales(ops.convert_to_numpy(ops.cast(table, "float32")))
        self.embedding = TokenTable(Frozen(rows, table.dtype), Frozen(scales, "float32"))

    def merge_adapters(self, decoding: DecodeSettings) -> None:
        for block in self.blocks:
            block.merge(adapter_scale(decoding))

    def project_memory(self, regions: EncodedRegions) -> PrefixMemory:
        prompt = self.prompt_inputs(DecodeSettings()) | dict(regions.prompt or {})
        scale, images = ops.convert_to_tensor(prompt["adapter_scale"]), ops.shape(regions.mask)[0]
        opening = np.array([self.chat.before_image], np.int32)
        before, after = (
            _for_each_image(self.embedding(ids), images) for ids in (opening, prompt["prompt_ids"])
        )
        x = ops.concatenate([before, ops.cast(regions.layers[-1], "float32"), after], axis=1)
        around = (0, 0), (len(self.chat.before_image), ops.shape(after)[1])
        in_prompt = _for_each_image(ops.cast(prompt["prompt_mask"], "float32"), images)
        is_real = ops.concatenate([ops.cast(regions.mask, "float32"), in_prompt], axis=1)
        mask = ops.pad(is_real, ((0, 0), (around[1][0], 0)), constant_values=1) > 0
        # Padding takes no position, so an image's captions do not depend on its batch.
        positions = ops.cumsum(ops.cast(mask, "float32"), axis=1) - 1
        rotation, length = self._rotation(ops.reshape(positions, (-1,))), ops.shape(mask)[1]
        bias = mask_to_bias(ops.logical_and(ops.expand_dims(mask, (1, 2)), _causal(length)))

        x, memory = ops.reshape(x, (-1, self.sizes.width)), []
        for block in self.blocks:
            parts = (tensors := block.tensors()).before_attention(x, rotation, scale, self.sizes)
            query, *own = (_heads_first(part, images, length) for part in parts)
            memory.append(KeysValues(*own))
            if block is self.blocks[-1]:
                break  # No caption reads what the last block makes of the prefix.
            own_bias = bias
            if regions.geometry is not None:
                among_regions = scale * block.geometric_bias(regions.geometry)
                own_bias = bias + ops.pad(among_regions, ((0, 0), (0, 0), around[1], around[1]))
            mixed = join_heads(attend_within(query, memory[-1], own_bias))
            x = tensors.after_attention(
                x, ops.reshape(mixed, (-1, mixed.shape[-1])), scale, self.sizes
            )
        return PrefixMemory(
            memory, mask, regions.mask, scale, ops.convert_to_tensor(prompt["cue_id"])
        )

    def call(
        self, token_ids: Tensor, memory: PrefixMemory, packing: Packing, training: bool = False
    ) -> Tensor:
        *_, (x, _) = self._block_outputs(token_ids, memory, packing)
        return self._logits(x)

    def empty_cache(self, rows: Tensor) -> list[KeysValues]:
        shape = rows, self.sizes.num_key_value_heads, 0, self.sizes.head_width
        return [KeysValues(*[ops.zeros(shape, self.compute_dtype)] * 2) for _ in self.blocks]

    def step(
        self, memory: PrefixMemory, token_ids: Tensor, position: Tensor, cache: list[KeysValues]
    ) -> tuple[Tensor, list[KeysValues]]:
        blocks, run = self._block_tensors(), functools.partial(block_step, self.sizes)
        return self._step(run, blocks, memory, token_ids, position, cache)

    def step_function(self, memory: PrefixMemory) -> StepFunction:
        if overrides(type(self), LanguageModelDecoder, "step"):
            return super().step_function(memory)
        blocks = self._block_tensors()
        return functools.partial(
            self._step, traced_block_step(self.sizes, blocks[0]), blocks, memory
        )

    def attention_weights(self, token_ids: Tensor, memory: PrefixMemory) -> Tensor:
        """Return the attention to the image's tokens, summed over heads and blocks, adding to 1."""
        packing = Packing(token_ids != self.tokenizer.special_ids.pad)
        each = self._block_outputs(token_ids, memory, packing)
        total = sum(ops.sum(ops.cast(weights, "float32"), axis=1) for _, weights in each)
        first = len(self.chat.before_image)
        on_regions = total[..., first : first + ops.shape(memory.region_mask)[1]]  # type: ignore[index]
        return ops.divide_no_nan(on_regions, ops.sum(on_regions, axis=-1, keepdims=True))

    def summary_rows(self) -> list[Row]:
        tokens = None, None, None
        shape, blocks = (*tokens, self.sizes.width), enumerate(self.blocks, 1)
        return [
            Row("token_embedding", "Pretrained", [], shape),
            *(_block_row(f"adapted_block_{number}", block, shape) for number, block in blocks),
            Row("token_logits", "Pretrained", [], (*tokens, len(self.tokenizer))),
        ]

    def _block_tensors(self) -> list[BlockTensors]:
        return [block.tensors() for block in self.blocks]

    def _step(
        self,
        run: BlockStep,
        blocks: list[BlockTensors],
        memory: PrefixMemory,
        token_ids: Tensor,
        position: Tensor,
        cache: list[KeysValues],
    ) -> tuple[Tensor, list[KeysValues]]:
        starts, prefix_bias = _for_each_row(memory, ops.shape(token_ids)[0])
        # A caption that has ended leaves the matrix products. Its logits are 0.
        special, token_ids = self.tokenizer.special_ids, ops.expand_dims(token_ids, 1)
        packing = Packing(ops.logical_and(token_ids != special.pad, token_ids != special.end))
        positions = packing.pack(ops.expand_dims(starts, 1)) + ops.cast(position, "float32")
        rotation, position = self._rotation(positions), ops.cast(position, "int32")
        context = StepContext(packing.mask, position, rotation, prefix_bias, memory.adapter_scale)
        x, new_cache = self._embed_answer(packing.pack(token_ids), memory), []
        for block, prefix, cached in zip(blocks, memory.blocks, cache, strict=True):
            x, own = run(block, x, prefix, cached, context)
            new_cache.append(own)
        return packing.unpack(self._logits(x))[:, 0], new_cache

    def _block_outputs(
        self, token_ids: Tensor, memory: PrefixMemory, packing: Packing
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each block's output for the real tokens, and its attention to the prefix."""
        rows, length, scale = packing.batch, packing.length, memory.adapter_scale
        starts, prefix_bias = _for_each_row(memory, rows)
        # Each caption restarts its positions after the prefix.
        positions = starts[:, None] + ops.cast(ops.arange(length), "float32")
        rotation, own_bias = self._rotation(packing.pack(positions)), mask_to_bias(_causal(length))
        x = self._embed_answer(packing.pack(token_ids), memory)

        for block, prefix in zip(self._block_tensors(), memory.blocks, strict=True):
            parts = block.before_attention(x, rotation, scale, self.sizes)
            query, *own = (_unpack_heads(part, packing) for part in parts)
            mixed, weights = attend_after_prefix(
                query, prefix, prefix_bias, KeysValues(*own), own_bias
            )
            x = block.after_attention(x, packing.pack(join_heads(mixed)), scale, self.sizes)
            yield x, weights

    def _embed_answer(self, token_ids: Tensor, memory: PrefixMemory) -> Tensor:
        is_start = token_ids == self.tokenizer.special_ids.start
        return self.embedding(ops.where(is_start, memory.cue_id, token_ids))

    def _rotation(self, positions: Tensor) -> Rotation:
        sizes = self.sizes
        return Rotation.at(positions, sizes.head_width, sizes.rope_base, self.compute_dtype)

    def _logits(self, x: Tensor) -> Tensor:
        x = ops.cast(rms_norm(x, self.llama.gain.variable, self.sizes.epsilon), self.compute_dtype)
        return ops.cast(ops.matmul(x, self.llama.output.variable), "float32")


def _for_each_image(x: Tensor, images: Tensor) -> Tensor:
    """Repeat a single row. One that has a row for each image stays as it is."""
    return ops.tile(x, (images // ops.shape(x)[0], *[1] * (len(x.shape) - 1)))


def _for_each_row(memory: PrefixMemory, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return the position after each row's prefix, and the bias that hides the prefix's padding."""
    mask = ops.cast(memory.mask, "float32")
    mask = ops.repeat(mask, rows // ops.shape(mask)[0], axis=0)
    return ops.sum(mask, axis=1), mask_to_bias(ops.expand_dims(mask, (1, 2)) > 0)


def _causal(length: Tensor) -> Tensor:
    positions = ops.arange(length)
    return positions[:, None] >= positions


def _unpack_heads(x: Tensor, packing: Packing) -> Tensor:
    """Unpack (tokens, heads, head width) to (batch, heads, length, head width)."""
    flat = packing.unpack(ops.reshape(x, (-1, x.shape[1] * x.shape[2])))
    return _heads_first(ops.reshape(flat, (-1, *x.shape[1:])), packing.batch, packing.length)


def _heads_first(x: Tensor, batch: Tensor, length: Tensor) -> Tensor:
    """Reshape (batch × length, heads, head width) to (batch, heads, length, head width)."""
    return ops.transpose(ops.reshape(x, (batch, length, *x.shape[1:])), (0, 2, 1, 3))


def _block_row(name: str, block: LlamaBlock, shape: tuple[int | None, ...]) -> Row:
    adapters = [*block.gate_and_up.weights, *block.down.weights]
    others = [one for one in block.weights if not any(one is x for x in adapters)]
    parts = [
        Row("self_attention", "AdaptedAttention", others, shape),
        Row("feed_forward", "AdaptedFeedForward", adapters, shape),
    ]
    return Row.of(name, block, shape)._replace(parts=parts)
