"""Check an export against the Keras model before it is published."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from mtsm.concepts.recogniser import Recogniser
from mtsm.concepts.recognition import Recognition
from mtsm.errors import ExportError
from mtsm.exporting.samples import sample_images, sample_regions
from mtsm.inference import matching
from mtsm.inference.captioner import ImageCaptioner
from mtsm.models.generation import GenerativeModel
from mtsm.runtimes.tf_serving.protocol import CAPTIONS, FROM_FEATURES
from mtsm.text.prompts import hint_inputs
from mtsm.text.sentences import whole_sentences
from mtsm.vision.regions import pad_regions

_TOLERANCE = 1e-3
_LOOSE_TOLERANCE = 0.1


def check_export(folder: Path, captioner: ImageCaptioner[Any], is_approximate: bool) -> None:
    """Raise unless the SavedModel in `folder` gives the captioner's captions and scores.

    With `is_approximate`, as in 16 bits or on a GPU, rounding may change one of the captions.
    """
    loaded, model = tf.saved_model.load(str(folder)), captioner.model
    regions = sample_regions(captioner)
    served = _pairs(loaded.signatures[FROM_FEATURES](**regions))
    mask = np.arange(regions["boxes"].shape[1]) < regions["num_regions"][:, None]
    expected = _expected(model, regions | {"region_mask": mask})
    if not captioner.extractor.settings.imported:
        images = sample_images()
        served += _pairs(loaded.signatures[CAPTIONS](image_bytes=tf.constant(images)))
        inputs = pad_regions(captioner.extractor.extract(images))
        if model.decoding.is_hinted:
            embedder = matching.default_matcher(captioner.runtime.precision).embedder
            found = (Recognition(Recogniser.shipped(), x) for x in embedder.embed_images(images))
            inputs |= hint_inputs(model.vocabulary, [one.hints for one in found])
        expected += _expected(model, inputs)

    if not np.isfinite([score for _, score in served]).all():
        raise ExportError(
            "The export gives scores that are not finite, so it was not published. Either the "
            "model's weights are not finite, or it overflows in 16 bits and needs float32."
        )
    tolerance = _LOOSE_TOLERANCE if is_approximate else _TOLERANCE
    differing = [
        (exported, original)
        for exported, original in zip(served, expected, strict=True)
        if exported[0] != original[0] or not abs(exported[1] - original[1]) <= tolerance
    ]
    if len(differing) > is_approximate:
        exported, original = differing[0]
        raise ExportError(
            f"The export gives {exported} where the Keras model gives {original}, so it was not "
            "published. Please report this, with the run's settings."
        )


def _expected(model: GenerativeModel, regions: dict[str, Any]) -> list[tuple[str, float]]:
    token_ids, scores = (x.numpy()[:, 0] for x in model.generate(regions))
    is_cut = (token_ids[:, -1] == model.vocabulary.special_ids.end) & model.decoding.whole_sentences
    rows = zip(map(model.vocabulary.decode, token_ids), is_cut, scores.tolist(), strict=True)
    return [(whole_sentences(text) if cut else text, score) for text, cut, score in rows]


def _pairs(outputs: dict[str, tf.Tensor]) -> list[tuple[str, float]]:
    texts = [text.decode() for text in outputs["caption"].numpy()]
    return list(zip(texts, outputs["score"].numpy().tolist(), strict=True))
