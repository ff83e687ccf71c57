"""The pretrained weights of SmolVLM's language model, loaded once for all models in a process."""

import dataclasses
import weakref
from typing import Any

import numpy as np
import tensorflow as tf

from mtsm.errors import WeightsError
from mtsm.layers.language_model.llama_block import LlamaBlockWeights, LlamaSizes
from mtsm.layers.language_model.low_rank_adapter import Frozen
from mtsm.models.decoders.llama_checkpoint import EMBEDDING, GAIN, OUTPUT, block_arrays
from mtsm.utils.pretrained import Pretrained

_loaded: "weakref.WeakValueDictionary[tuple[str, ...], LlamaWeights]" = (
    weakref.WeakValueDictionary()
)


@dataclasses.dataclass(frozen=True, eq=False)
class LlamaWeights:
    """All that a run does not store. Matrices are (inputs, outputs)."""

    sizes: LlamaSizes
    embedding: Frozen
    blocks: list[LlamaBlockWeights]
    gain: Frozen
    output: Frozen


def load_llama(name: str, revision: str, dtype: str) -> LlamaWeights:
    """Return the weights, with the matrices in `dtype`."""
    if tf.distribute.has_strategy():  # All workers must create a strategy's variables together.
        return _convert(Pretrained(name, revision), dtype)
    if (weights := _loaded.get((name, revision, dtype))) is None:
        weights = _loaded[name, revision, dtype] = _convert(Pretrained(name, revision), dtype)
    return weights


def _convert(pretrained: Pretrained, dtype: str) -> LlamaWeights:
    config: dict[str, Any] = pretrained.config.get("text_config", {})
    # As transformers 5 saves it, or 4.
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    config = {"rope_theta": rope.get("rope_theta")} | config
    kind = rope.get("rope_type") or rope.get("type") or "default"
    is_plain = config.get("hidden_act") == "silu" and kind == "default"
    if config.get("model_type") != "llama" or not is_plain:
        raise WeightsError(f"{pretrained.name} is not a SmolVLM: it has no plain Llama for text.")

    def frozen(array: np.ndarray) -> Frozen:
        if array.ndim == 1:  # A gain.
            return Frozen(array, "float32")
        # NumPy would transpose it ten times as slowly.
        return Frozen(tf.cast(tf.transpose(array), dtype), dtype)

    names = "hidden_size num_attention_heads num_key_value_heads head_dim rope_theta rms_norm_eps"
    return LlamaWeights(
        LlamaSizes(*(config[name] for name in names.split())),
        Frozen(pretrained[EMBEDDING], dtype),
        [LlamaBlockWeights(*map(frozen, arrays)) for arrays in block_arrays(pretrained)],
        frozen(pretrained[GAIN]),
        frozen(pretrained[OUTPUT]),
    )
