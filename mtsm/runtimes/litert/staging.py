"""Saving Keras networks, in float32, as the SavedModels that `convert_folder` takes."""

import shutil
from pathlib import Path

import numpy as np
import tensorflow as tf

from mtsm.layers.packing import padding_kept
from mtsm.models.generation import GenerativeModel
from mtsm.runtimes.litert.manifest import (
    DECODER,
    EXTRACT,
    EXTRACTOR,
    RUN,
    SUBWORDS,
    CaptionerManifest,
    ExtractorManifest,
    Manifest,
)
from mtsm.runtimes.litert.tracing import require_plain_search, trace, trace_decoder
from mtsm.text.subwords import Subwords
from mtsm.utils.pretrained import Pretrained
from mtsm.utils.saved_models import save_signatures
from mtsm.vision.backbones.vit import balance_for_int8
from mtsm.vision.region_extractor import RegionExtractor
from mtsm.vision.text_tower import TextTower


def stage_extractor(extractor: RegionExtractor, folder: Path) -> ExtractorManifest:
    """Save the network from one square image to its features. It is a copy's, in float32."""
    settings = extractor.settings.model_dump() | {"precision": "float32"}
    copy = RegionExtractor(settings, changed_weights=extractor.changed_weights())
    regions, side = copy.extract(np.zeros((1, 1, 3), np.uint8))[0], copy.square_side
    manifest = ExtractorManifest(
        features=copy.store_settings(),
        source=copy.source_digest(),
        image_side=side,
        boxes=regions.boxes.tolist(),
        labels=regions.labels,
    )

    def extract(pixels: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"features": copy.call(pixels)["features"]}

    balance_for_int8(copy.backbone)
    traced = trace(extract, {"pixels": tf.TensorSpec((1, side, side, 3), tf.uint8)})
    save_signatures({EXTRACT: traced}, folder / EXTRACTOR)
    return manifest


def stage_captioner(model: GenerativeModel, extractor: RegionExtractor, folder: Path) -> Manifest:
    """Save the extractor, and the decoder of a model that `frozen_copy` has made."""
    require_plain_search(model)
    save_signatures(trace_decoder(model), folder / DECODER)
    if isinstance(tokenizer := model.vocabulary, Subwords):
        source = tokenizer.settings.language_model, tokenizer.settings.language_model_revision
        shutil.copyfile(Pretrained(*source).fetch(SUBWORDS), folder / SUBWORDS)
    return CaptionerManifest(
        **dict(stage_extractor(extractor, folder)),
        decode=model.decoding,
        feature_width=model.feature_width,
        prompt={name: x.tolist() for name, x in model.prompt_inputs(model.decoding).items()},
        special_ids=tokenizer.special_ids,
        tokenizer=tokenizer.get_config(),
    )


def stage_attention(model: GenerativeModel, folder: Path) -> Manifest:
    """Save `attention_weights`, unless the decoder has none."""
    specs = model.input_specs() | {"token_ids": tf.TensorSpec((None, 1, None), tf.int32)}
    with padding_kept():
        traced = trace(lambda **inputs: {"weights": model.attention_weights(inputs)}, specs)
    folder.mkdir()
    if traced.structured_outputs["weights"] is not None:
        save_signatures({RUN: traced}, folder / RUN)
    return Manifest()


def stage_text_tower(pretrained: Pretrained, folder: Path) -> Manifest:
    """Save the network from one text's embedded tokens to its embedding."""
    tower = TextTower(pretrained)
    specs = {"tokens": tf.TensorSpec((None, *tower.tokens_shape))}
    balance_for_int8(tower)
    save_signatures({RUN: trace(lambda tokens: {"vectors": tower(tokens)}, specs)}, folder / RUN)
    return Manifest()
