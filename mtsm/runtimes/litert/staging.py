"""The half of a LiteRT folder that needs the Keras networks."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from mtsm import __version__
from mtsm.models.generation import GenerativeModel
from mtsm.runtimes.litert.conversion import trace
from mtsm.runtimes.litert.manifest import DECODER, EXTRACT, EXTRACTOR, SUBWORDS
from mtsm.runtimes.litert.tracing import trace_decoder
from mtsm.text.subwords import Subwords
from mtsm.utils.pretrained import Pretrained
from mtsm.utils.saved_models import save_signatures
from mtsm.vision.region_extractor import RegionExtractor


def stage_folder(
    model: GenerativeModel, extractor: RegionExtractor, folder: Path
) -> dict[str, Any]:
    """Save float32 networks, with merged adapters, and return what `finish_folder` takes."""
    folder.mkdir()
    save_signatures(trace_decoder(model), folder / Path(DECODER).stem)
    regions, side = extractor.extract(np.zeros((1, 1, 3), np.uint8))[0], extractor.square_side

    def extract(pixels: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"features": extractor.call(pixels)["features"]}

    traced = trace(extract, {"pixels": tf.TensorSpec((1, side, side, 3), tf.uint8)})
    save_signatures({EXTRACT: traced}, folder / Path(EXTRACTOR).stem)
    if isinstance(tokenizer := model.vocabulary, Subwords):
        source = tokenizer.settings.language_model, tokenizer.settings.language_model_revision
        shutil.copyfile(Pretrained(*source).fetch(SUBWORDS), folder / SUBWORDS)
    return {
        "mtsm_version": __version__,
        "features": extractor.store_settings(),
        "decode": model.decoding,
        "feature_width": model.feature_width,
        "image_side": side,
        "boxes": regions.boxes.tolist(),
        "labels": regions.labels,
        "prompt": {name: x.tolist() for name, x in model.prompt_inputs(model.decoding).items()},
        "special_ids": tokenizer.special_ids,
        "tokenizer": tokenizer.get_config(),
    }
