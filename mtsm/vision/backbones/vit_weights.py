"""The vision transformers' checkpoints as their layers' weights, in NumPy alone.

Keras and LiteRT's blank networks both take these. A name is the weight's path of attributes.
"""

import re
from typing import Any

import numpy as np

from mtsm.errors import WeightsError
from mtsm.utils.pretrained import NamedWeights, Pretrained

EPSILON = 1e-6

_MIGRATION = 0.75  # How much of the spread among a kernel's rows goes to its input.

# A configuration leaves out the values that are transformers' defaults.
_SIGLIP_DEFAULTS = {
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "image_size": 224,
    "patch_size": 16,
    "hidden_act": "gelu_pytorch_tanh",
    "layer_norm_eps": EPSILON,
}


def tower_config(pretrained: Pretrained, key: str) -> dict[str, Any]:
    """Return one tower's configuration, if the tower is SigLIP's."""
    config: dict[str, Any] = _SIGLIP_DEFAULTS | pretrained.config.get(key, {})
    if any(config[name] != _SIGLIP_DEFAULTS[name] for name in ("hidden_act", "layer_norm_eps")):
        raise WeightsError(f"{pretrained.name} has a {key} that is not SigLIP's.")
    return config


def siglip_weights(pretrained: Pretrained) -> NamedWeights:
    """Yield those of SigLIP's image tower."""
    pretrained, head = pretrained.part("vision_model."), "vision_model.head"
    yield from _patches_and_blocks(pretrained, "vision_model")
    gain, shift = weight_and_bias(pretrained, "vision_model.post_layernorm")
    yield from [("gain", gain), ("bias", shift)]
    weight, bias = (pretrained[f"{head}.attention.in_proj_{x}"] for x in ("weight", "bias"))
    width = weight.shape[1]
    # The probe never changes, so it is projected here, once.
    yield "head.query", pretrained[f"{head}.probe"] @ weight[:width].T + bias[:width]
    yield from _dense("head.key_value", weight[width:].T, bias[width:])
    yield from _dense("head.combine", *_linear(pretrained, f"{head}.attention.out_proj"))
    yield from _dense("head.inner", *after_norm(pretrained, f"{head}.layernorm", f"{head}.mlp.fc1"))
    yield from _dense("head.outer", *_linear(pretrained, f"{head}.mlp.fc2"))


def text_tower_weights(pretrained: Pretrained) -> NamedWeights:
    """Yield those of SigLIP's text tower, after its table of tokens."""
    yield from _blocks(pretrained, "text_model", "text_config")
    head = after_norm(pretrained, "text_model.final_layer_norm", "text_model.head")
    yield from _dense("head", *head)


def smolvlm_weights(pretrained: Pretrained) -> NamedWeights:
    """Yield those of SmolVLM's tower and connector."""
    yield from _patches_and_blocks(pretrained, "model.vision_model")
    gain, shift = weight_and_bias(pretrained, "model.vision_model.post_layernorm")
    yield "gain", gain
    weight = pretrained["model.connector.modality_projection.proj.weight"]
    shifts = np.tile(shift, pretrained.config["scale_factor"] ** 2)
    yield from _dense("connector", weight.T, weight @ shifts)


def balanced(kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split the kernel after a normalisation into a gain for its input, and what is left.

    The product is the same, but in int8 a few large rows no longer take up the whole range. This is
    SmoothQuant (Xiao et al., 2023), with the weights alone in place of calibration data.
    """
    gain = (kernel.std(axis=1) + EPSILON) ** _MIGRATION
    return gain, kernel / gain[:, None]


def with_balanced_blocks(weights: NamedWeights) -> NamedWeights:
    """Yield a tower's weights as LiteRT holds them."""
    for name, array in weights:
        if re.fullmatch(r"blocks\.\d+\.(query_key_value|inner)\.kernel", name):
            yield from zip((f"{name}.gain", name), balanced(array), strict=True)
        else:
            yield name, array


def weight_and_bias(pretrained: Pretrained, name: str) -> list[np.ndarray]:
    """Return a PyTorch layer's two tensors."""
    return [pretrained[f"{name}.weight"], pretrained[f"{name}.bias"]]


def patch_kernel(pretrained: Pretrained, name: str) -> list[np.ndarray]:
    """Return a patch convolution as the kernel and bias of a dense layer over `to_patches`."""
    weight, bias = weight_and_bias(pretrained, name)
    return [weight.transpose(2, 3, 1, 0).reshape(-1, len(weight)), bias]


def after_norm(pretrained: Pretrained, norm: str, *names: str) -> list[np.ndarray]:
    """Return one kernel and bias for some linear layers and the layer norm before them."""
    gain, shift = weight_and_bias(pretrained, norm)
    pairs = (weight_and_bias(pretrained, name) for name in names)
    weight, bias = map(np.concatenate, zip(*pairs, strict=True))
    return [(weight * gain).T, bias + weight @ shift]


def _patches_and_blocks(pretrained: Pretrained, tower: str) -> NamedWeights:
    at = f"{tower}.embeddings"
    yield from _dense("projection", *patch_kernel(pretrained, f"{at}.patch_embedding"))
    yield "positions", pretrained[f"{at}.position_embedding.weight"]
    yield from _blocks(pretrained, tower, "vision_config")


def _blocks(pretrained: Pretrained, tower: str, config: str) -> NamedWeights:
    for index in range(tower_config(pretrained, config)["num_hidden_layers"]):
        at = f"{tower}.encoder.layers.{index}"
        parts = [f"{at}.self_attn.{part}_proj" for part in "qkv"]
        layers = {
            "query_key_value": after_norm(pretrained, f"{at}.layer_norm1", *parts),
            "combine": _linear(pretrained, f"{at}.self_attn.out_proj"),
            "inner": after_norm(pretrained, f"{at}.layer_norm2", f"{at}.mlp.fc1"),
            "outer": _linear(pretrained, f"{at}.mlp.fc2"),
        }
        for name, weights in layers.items():
            yield from _dense(f"blocks.{index}.{name}", *weights)


def _dense(name: str, kernel: np.ndarray, bias: np.ndarray) -> NamedWeights:
    return [(f"{name}.kernel", kernel), (f"{name}.bias", bias)]


def _linear(pretrained: Pretrained, name: str) -> list[np.ndarray]:
    return [part.T for part in weight_and_bias(pretrained, name)]
