"""Check a LiteRT folder against the Keras model before it is published."""

from pathlib import Path
from typing import Any

import numpy as np

from mtsm.decoding import numpy_ops
from mtsm.errors import ExportError
from mtsm.exporting.samples import sample_images
from mtsm.inference.captioner import ImageCaptioner
from mtsm.runtimes.litert.folder import LiteRtFolder
from mtsm.runtimes.litert.search import Steps
from mtsm.vision.regions import pad_regions

# The error of the features, relative to their norm, and of a token's log-probability.
_FLOAT_TOLERANCES, _INT8_TOLERANCES = (0.01, 0.01), (0.5, 0.5)


def check_folder(folder: Path, captioner: ImageCaptioner[Any], int8: bool) -> None:
    """Raise unless the folder gives the captioner's features, and its scores for its captions.

    The captions themselves are not compared: in int8, two that nearly tie may change places.
    """
    exported = LiteRtFolder(folder)
    images = list(map(exported.read, sample_images()))
    inputs, own = (
        pad_regions(one.extract(images)) for one in (captioner.extractor, exported.extractor)
    )
    expected, features = (one["features"].astype(np.float32) for one in (inputs, own))
    token_ids, scores = (np.asarray(x)[:, 0] for x in captioner.model.generate(inputs))
    lengths = (token_ids != exported.vocabulary.special_ids.pad).sum(axis=1)
    differences = _scores(exported, inputs, token_ids) - scores
    errors = {
        "features": np.linalg.norm(features - expected) / np.linalg.norm(expected),
        "log-probabilities": np.max(np.abs(differences) / np.maximum(lengths, 1)),
    }
    tolerances = _INT8_TOLERANCES if int8 else _FLOAT_TOLERANCES
    for (what, error), tolerance in zip(errors.items(), tolerances, strict=True):
        if not error <= tolerance:
            hint = "Export it in float32." if int8 else "Check that its weights are finite."
            raise ExportError(
                f"The export's {what} are {error:.2g} off the Keras model's, so it was not "
                f"published. {hint}"
            )


def _scores(exported: LiteRtFolder, regions: dict[str, Any], token_ids: np.ndarray) -> np.ndarray:
    """Return the log-probability of each image's tokens, from cached steps."""
    special, images = exported.vocabulary.special_ids, np.arange(len(token_ids))
    steps = Steps(exported.decoder, regions | exported.prompt_inputs(exported.request()), special)
    previous, state, scores = np.full(len(images), special.start), images, np.zeros(len(images))
    for position, tokens in enumerate(token_ids.T[(token_ids != special.pad).any(axis=0)]):
        logits, state = steps(previous, position, state)
        scores += numpy_ops.nn.log_softmax(logits)[images, tokens] * (tokens != special.pad)
        previous = tokens
    return scores
