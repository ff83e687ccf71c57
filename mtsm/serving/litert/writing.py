"""Converting a captioner into the files of a LiteRT folder."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from mtsm import __version__
from mtsm.errors import ExportError
from mtsm.inference.captioner import ImageCaptioner
from mtsm.runtimes.litert.conversion import convert, trace
from mtsm.runtimes.litert.manifest import DECODER, EXTRACT, EXTRACTOR, SUBWORDS, Manifest
from mtsm.runtimes.litert.network import checksum
from mtsm.runtimes.litert.tracing import trace_decoder
from mtsm.settings.groups import FeatureSettings
from mtsm.text.subwords import Subwords
from mtsm.utils.pretrained import Pretrained

_NOTE = Path(__file__).with_name("README.md")


def require_convertible(settings: FeatureSettings) -> None:
    """Raise unless every image has the same regions, from one pass of a backbone."""
    if settings.imported:
        reason = "its features were imported, so it has no network for images."
    elif settings.boxes:
        reason = (
            "it has DETR's boxes, and LiteRT has no op to cut out and resize them as they were in "
            "training."
        )
    else:
        return
    raise ExportError(
        f"This model cannot be exported for LiteRT: {reason} Export a SavedModel, or train a "
        "preset without boxes: mtsm-fast, mtsm-best, mtsm-siglip or mtsm-lm."
    )


def write_folder(captioner: ImageCaptioner[Any], folder: Path, int8: bool) -> None:
    """Write a float32 captioner, whose adapters are merged, into a new folder."""
    extractor, model, tokenizer = captioner.extractor, captioner.model, captioner.model.vocabulary
    decoder = trace_decoder(model)
    regions, side = extractor.extract(np.zeros((1, 1, 3), np.uint8))[0], extractor.square_side

    def extract(pixels: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"features": extractor.call(pixels)["features"]}

    traced = trace(extract, {"pixels": tf.TensorSpec((1, side, side, 3), tf.uint8)})
    files = {DECODER: convert(decoder, int8=int8), EXTRACTOR: convert({EXTRACT: traced}, int8=int8)}
    if isinstance(tokenizer, Subwords):
        source = tokenizer.settings.language_model, tokenizer.settings.language_model_revision
        files[SUBWORDS] = Pretrained(*source).fetch(SUBWORDS).read_bytes()
    folder.mkdir()
    for name, data in files.items():
        (folder / name).write_bytes(data)
    shutil.copyfile(_NOTE, folder / _NOTE.name)

    precision = {"precision": "int8" if int8 else "float32"}
    Manifest(
        mtsm_version=__version__,
        features=extractor.store_settings().model_copy(update=precision),
        decode=model.decoding,
        feature_width=model.feature_width,
        image_side=side,
        boxes=regions.boxes.tolist(),
        labels=regions.labels,
        prompt={name: x.tolist() for name, x in model.prompt_inputs(model.decoding).items()},
        special_ids=tokenizer.special_ids,
        tokenizer=tokenizer.get_config(),
        checksums={name: checksum(data) for name, data in files.items()},
    ).write(folder)
