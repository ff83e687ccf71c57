"""Build DETR and the backbones from PyTorch checkpoints."""

import itertools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from mtsm.errors import WeightsError
from mtsm.vision.detr import Detr, DetrAttention, DetrBlock
from mtsm.vision.dinov2 import EPSILON, Dinov2
from mtsm.vision.pretrained import Pretrained
from mtsm.vision.resnet import ResNet

_BATCH_NORM_EPSILON = 1e-5

_Unit = tuple[str, str]  # The checkpoint's names of a convolution and of its batch normalisation.
_BlockNames = Callable[[int, int], list[_Unit]]  # A block's three units, then its shortcut.


def load_backbone(pretrained: Pretrained, dtype: str = "float32") -> ResNet | Dinov2:
    """Return the network that the checkpoint's configuration names."""
    kind = pretrained.config.get("model_type", "resnet")
    if kind not in ("resnet", "dinov2"):
        raise WeightsError(
            f"{pretrained.name} has model_type = {kind!r}; a backbone is 'resnet' or 'dinov2'."
        )
    return load_resnet(pretrained, dtype) if kind == "resnet" else load_dinov2(pretrained, dtype)


def load_dinov2(pretrained: Pretrained, dtype: str = "float32") -> Dinov2:
    """Return the backbone of a checkpoint in transformers' DINOv2 layout."""
    _require(pretrained, model_type="dinov2", hidden_act="gelu", use_swiglu_ffn=False)
    _require(pretrained, layer_norm_eps=EPSILON)
    config = pretrained.config
    width, side = config["hidden_size"], config["image_size"] // config["patch_size"]
    network = Dinov2(
        width,
        num_layers=config["num_hidden_layers"],
        num_heads=config["num_attention_heads"],
        inner_width=width * config["mlp_ratio"],
        patch_size=config["patch_size"],
        table_size=side,
        dtype=dtype,
    )

    def pair(name: str) -> list[np.ndarray]:
        return [pretrained[f"{name}.weight"], pretrained[f"{name}.bias"]]

    def after_norm(norm: str, *names: str) -> list[np.ndarray]:
        gain, shift = pair(norm)
        weight, bias = map(np.concatenate, zip(*map(pair, names), strict=True))
        return [(weight * gain).T, bias + weight @ shift]

    def before_scale(name: str, scale: str) -> list[np.ndarray]:
        return [part.T * pretrained[f"{scale}.lambda1"] for part in pair(name)]

    kernel, bias = pair("embeddings.patch_embeddings.projection")
    network.projection.set_weights([kernel.transpose(2, 3, 1, 0).reshape(-1, width), bias])
    positions = pretrained["embeddings.position_embeddings"][0]
    network.class_token.assign(pretrained["embeddings.cls_token"][0, 0] + positions[0])
    network.positions.assign(positions[1:].reshape(side, side, width))
    network.gain.assign(pretrained["layernorm.weight"])
    network.bias.assign(pretrained["layernorm.bias"])
    for index, block in enumerate(network.blocks):
        at = f"encoder.layer.{index}"
        parts = [f"{at}.attention.attention.{part}" for part in ("query", "key", "value")]
        block.query_key_value.set_weights(after_norm(f"{at}.norm1", *parts))
        block.combine.set_weights(
            before_scale(f"{at}.attention.output.dense", f"{at}.layer_scale1")
        )
        block.inner.set_weights(after_norm(f"{at}.norm2", f"{at}.mlp.fc1"))
        block.outer.set_weights(before_scale(f"{at}.mlp.fc2", f"{at}.layer_scale2"))
    return network


def load_resnet(pretrained: Pretrained, dtype: str = "float32") -> ResNet:
    """Return the backbone of a checkpoint in transformers' ResNet layout."""
    _require(pretrained, model_type="resnet", layer_type="bottleneck", hidden_act="relu")
    _require(pretrained, downsample_in_first_stage=False, downsample_in_bottleneck=False)

    def unit(prefix: str) -> _Unit:
        return f"resnet.{prefix}.convolution", f"resnet.{prefix}.normalization"

    def block_names(stage: int, index: int) -> list[_Unit]:
        parts = ("layer.0", "layer.1", "layer.2", "shortcut")
        return [unit(f"encoder.stages.{stage}.layers.{index}.{part}") for part in parts]

    return _load_backbone(pretrained, unit("embedder.embedder"), block_names, dtype)


def load_detr(pretrained: Pretrained, dtype: str = "float32") -> Detr:
    """Return the detector of a checkpoint in transformers' DETR layout."""
    _require(pretrained, model_type="detr", dilation=False, position_embedding_type="sine")
    root = "model.backbone.conv_encoder.model"

    def block_names(stage: int, index: int) -> list[_Unit]:
        block = f"{root}.layer{stage + 1}.{index}"
        units = [(f"{block}.conv{number}", f"{block}.bn{number}") for number in (1, 2, 3)]
        return [*units, (f"{block}.downsample.0", f"{block}.downsample.1")]

    config = pretrained.config
    detr = Detr(
        _load_backbone(pretrained, (f"{root}.conv1", f"{root}.bn1"), block_names, dtype),
        num_classes=len(config["id2label"]),
        num_queries=config["num_queries"],
        width=config["d_model"],
        num_heads=config["encoder_attention_heads"],
        inner_width=config["encoder_ffn_dim"],
        encoder_layers=config["encoder_layers"],
        decoder_layers=config["decoder_layers"],
        dtype=dtype,
    )
    detr.build(None)
    detr.queries.assign(pretrained["model.query_position_embeddings.weight"])
    layers = {
        "model.input_projection": detr.projection,
        "model.decoder.layernorm": detr.norm,
        "class_labels_classifier": detr.classifier,
    }
    layers |= {f"bbox_predictor.layers.{i}": layer for i, layer in enumerate(detr.box_head)}
    for side, blocks in (("encoder", detr.encoder), ("decoder", detr.decoder)):
        for index, block in enumerate(blocks):
            layers |= _block_layers(f"model.{side}.layers.{index}", block)
    for name, layer in layers.items():
        weight = pretrained[f"{name}.weight"]
        if isinstance(layer, keras.layers.Dense):
            weight = weight.reshape(len(weight), -1).T
        layer.set_weights([weight, pretrained[f"{name}.bias"]])
    return detr


def _block_layers(prefix: str, block: DetrBlock) -> dict[str, keras.Layer]:
    layers = {"fc1": block.inner, "fc2": block.outer, "final_layer_norm": block.norm}
    layers |= _attention_layers("self_attn", block.self_attention)
    if block.cross_attention is not None:
        layers |= _attention_layers("encoder_attn", block.cross_attention)
    return {f"{prefix}.{name}": layer for name, layer in layers.items()}


def _attention_layers(prefix: str, attention: DetrAttention) -> dict[str, keras.Layer]:
    return {
        f"{prefix}.q_proj": attention.query,
        f"{prefix}.k_proj": attention.key,
        f"{prefix}.v_proj": attention.value,
        f"{prefix}.out_proj": attention.combine,
        f"{prefix}_layer_norm": attention.norm,
    }


def _load_backbone(
    pretrained: Pretrained, stem: _Unit, block_names: _BlockNames, dtype: str
) -> ResNet:
    def has_block(stage: int, index: int) -> bool:
        return f"{block_names(stage, index)[0][0]}.weight" in pretrained

    def channels(unit: _Unit) -> int:
        return len(pretrained[f"{unit[1]}.weight"])

    # DETR's configuration only names its backbone, so the sizes are read off the weights.
    stages = range(next(s for s in itertools.count() if not has_block(s, 0)))
    depths = [next(i for i in itertools.count() if not has_block(s, i)) for s in stages]
    names = [block_names(stage, index) for stage in stages for index in range(depths[stage])]
    widths = [channels(block_names(stage, 0)[2]) for stage in stages]
    resnet = ResNet(depths, widths, channels(stem), dtype=dtype)
    resnet.build(None)
    resnet.stem.set_weights(_fold(pretrained, stem))
    for block, units in zip(resnet.blocks, names, strict=True):
        layers = block.reduce, block.spatial, block.expand, block.shortcut
        for layer, unit in zip(layers, units, strict=True):
            if layer is not None:
                layer.set_weights(_fold(pretrained, unit))
    return resnet


def _fold(pretrained: Pretrained, unit: _Unit) -> list[np.ndarray]:
    """Return the kernel and bias that do a convolution and its normalisation in one."""
    convolution, norm = unit
    variance = pretrained[f"{norm}.running_var"]
    scale = pretrained[f"{norm}.weight"] * (1 / np.sqrt(variance + _BATCH_NORM_EPSILON))
    kernel = pretrained[f"{convolution}.weight"].transpose(2, 3, 1, 0) * scale
    return [kernel, pretrained[f"{norm}.bias"] - pretrained[f"{norm}.running_mean"] * scale]


def _require(pretrained: Pretrained, **expected: Any) -> None:
    for key, value in expected.items():
        if pretrained.config.get(key, value) != value:
            raise WeightsError(
                f"{pretrained.name} has {key} = {pretrained.config[key]!r}; "
                f"only {value!r} is supported."
            )
