"""SmolVLM's language model as arrays, in NumPy alone, for Keras and for LiteRT's blank networks."""

from collections.abc import Iterator

import numpy as np

from mtsm.utils.pretrained import NamedWeights, Pretrained

EMBEDDING = "model.text_model.embed_tokens.weight"
GAIN = "model.text_model.norm.weight"
OUTPUT = "lm_head.weight"
INT8_MAX = 127

# In the order of `LlamaBlockWeights`. Matrices that take the same input are joined.
_BLOCK = (
    ["input_layernorm"],
    [f"self_attn.{part}_proj" for part in "qkv"],
    ["self_attn.o_proj"],
    ["post_attention_layernorm"],
    ["mlp.gate_proj", "mlp.up_proj"],
    ["mlp.down_proj"],
)


def block_arrays(pretrained: Pretrained) -> Iterator[list[np.ndarray]]:
    """Yield each block's gains and matrices. A matrix is (outputs, inputs)."""
    for index in range(pretrained.config["text_config"]["num_hidden_layers"]):
        at = f"model.text_model.layers.{index}"
        yield [np.concatenate([pretrained[f"{at}.{x}.weight"] for x in names]) for names in _BLOCK]


def with_row_scales(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return rows of one size, and their scales, since int8 gives a whole table one scale."""
    largest = np.abs(rows).max(axis=1, keepdims=True)
    # The scales are a table too. In whole steps, int8 holds them exactly.
    step = largest.max() / INT8_MAX
    scales = step * np.ceil(largest / step).clip(1, INT8_MAX)
    return rows / scales, scales


def exported_weights(pretrained: Pretrained) -> NamedWeights:
    """Yield all the pretrained weights that an exported decoder holds."""
    yield from zip(("rows", "scales"), with_row_scales(pretrained[EMBEDDING]), strict=True)
    for index, arrays in enumerate(block_arrays(pretrained)):
        yield from ((f"{index}.{names[0]}", x) for names, x in zip(_BLOCK, arrays, strict=True))
    yield from ((name, pretrained[name]) for name in (GAIN, OUTPUT))
