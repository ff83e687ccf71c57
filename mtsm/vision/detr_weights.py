"""DETR from its PyTorch checkpoint."""

import keras

from mtsm.utils.pretrained import Pretrained
from mtsm.vision.backbones.resnet import ResNet, Unit, load_resnet
from mtsm.vision.detr import Detr, DetrAttention, DetrBlock


def load_detr(pretrained: Pretrained, dtype: str = "float32") -> Detr:
    """Return the detector of a checkpoint in transformers' DETR layout."""
    pretrained.require(model_type="detr", dilation=False, position_embedding_type="sine")
    root = "model.backbone.conv_encoder.model"

    def block_names(stage: int, index: int) -> list[Unit]:
        block = f"{root}.layer{stage + 1}.{index}"
        units = [(f"{block}.conv{number}", f"{block}.bn{number}") for number in (1, 2, 3)]
        return [*units, (f"{block}.downsample.0", f"{block}.downsample.1")]

    config = pretrained.config
    detr = Detr(
        load_resnet(ResNet, pretrained, (f"{root}.conv1", f"{root}.bn1"), block_names, dtype),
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
