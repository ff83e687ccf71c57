"""The pretrained weights of SmolVLM's language model, loaded once for all models in a process."""

import dataclasses
import weakref
from typing import Any

import tensorflow as tf

from mtsm.errors import WeightsError
from mtsm.layers.language_model.llama_block import LlamaBlockWeights, LlamaSizes
from mtsm.layers.language_model.low_rank_adapter import Frozen
from mtsm.utils.pretrained import Pretrained

_TEXT = "model.text_model"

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

    def matrix(*names: str) -> Frozen:
        # NumPy would transpose it ten times as slowly.
        rows = tf.concat([pretrained[f"{name}.weight"] for name in names], axis=0)
        return Frozen(tf.cast(tf.transpose(rows), dtype), dtype)

    def gain(name: str) -> Frozen:
        return Frozen(pretrained[f"{name}.weight"], "float32")

    def block(at: str) -> LlamaBlockWeights:
        return LlamaBlockWeights(
            gain(f"{at}.input_layernorm"),
            matrix(*(f"{at}.self_attn.{part}_proj" for part in "qkv")),
            matrix(f"{at}.self_attn.o_proj"),
            gain(f"{at}.post_attention_layernorm"),
            matrix(f"{at}.mlp.gate_proj", f"{at}.mlp.up_proj"),
            matrix(f"{at}.mlp.down_proj"),
        )

    names = "hidden_size num_attention_heads num_key_value_heads head_dim rope_theta rms_norm_eps"
    return LlamaWeights(
        LlamaSizes(*(config[name] for name in names.split())),
        Frozen(pretrained[f"{_TEXT}.embed_tokens.weight"], dtype),
        [block(f"{_TEXT}.layers.{index}") for index in range(config["num_hidden_layers"])],
        gain(f"{_TEXT}.norm"),
        matrix("lm_head"),
    )
