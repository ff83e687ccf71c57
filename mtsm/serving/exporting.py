"""Writing a captioner as the next version in TF Serving's folder."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from mtsm import __version__
from mtsm.errors import ExportError, SettingsError
from mtsm.models.captioner import Captioner
from mtsm.models.ensemble import Ensemble
from mtsm.models.image_captioner import ImageCaptioner, check_request
from mtsm.serving.checking import check_export
from mtsm.serving.deployment import write_deployment
from mtsm.serving.graph import trace_signatures
from mtsm.serving.protocol import DEFAULT_FOLDER, MAX_PIXELS, MAX_SIDE
from mtsm.serving.warmup import write_warmup
from mtsm.settings.groups import DecodeSettings
from mtsm.utils.files import (
    PathLike,
    local_path,
    no_room_as_error,
    publish_numbered,
    scratch_folder,
    write_json,
)

logger = logging.getLogger(__name__)


def export(
    captioner: ImageCaptioner[Any],
    out: PathLike = DEFAULT_FOLDER,
    *,
    float16: bool = False,
    **decoding: Any,
) -> Path:
    """Write a SavedModel from image bytes to captions, check it, and return its version's folder.

    Args:
        captioner: With imported features, it gets the `from_features` signature alone.
        out: The model's folder, in which each export is the next integer.
        float16: Compute in float16, which is for a GPU. The weights stay in float32.
        decoding: Changes to the model's `decode` settings.

    Example:

    ```python
    mtsm.export(mtsm.load("run/"), "saved_models/mtsm", beam_size=5)  # saved_models/mtsm/1
    ```
    """
    check_request(captioner.model, None, **decoding)
    out, settings = local_path(out), captioner.model.decoding_with(**decoding)
    if settings.is_sampling:
        raise SettingsError(
            "An export gives each image its best caption, so it cannot draw at random. Set "
            "decode.temperature, decode.top_k and decode.top_p to none."
        )
    if any((out / name).exists() for name in ("saved_model.pb", "run.json")):
        raise ExportError(
            f"{out} holds a SavedModel or a run. Name the folder for a model's numbered "
            f"versions, such as {DEFAULT_FOLDER}."
        )
    precision = "mixed_float16" if float16 else "float32"
    served = _as_served(captioner, settings, precision)

    with no_room_as_error(f"an export in {out}"), scratch_folder(out) as scratch:
        logger.info("Tracing and saving the graph.")
        folder, signatures = scratch / "version", trace_signatures(served)
        # Only the variables are tracked: with the layers, Keras would store them a second time.
        root = tf.Module()
        used = (variable for function in signatures.values() for variable in function.variables)
        root.weights = list({id(variable): variable for variable in used}.values())
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(root, str(folder), signatures, options)

        extras = folder / "assets.extra"
        write_json(extras / "mtsm.json", _describe(served, list(signatures), precision))
        write_warmup(extras, signatures, served)
        write_deployment(extras)
        logger.info("Checking it against the Keras model.")
        is_approximate = float16 or bool(tf.config.get_visible_devices("GPU"))
        check_export(folder, served, is_approximate)
        return publish_numbered(folder, out)


def _as_served(
    captioner: ImageCaptioner[Any], decoding: DecodeSettings, precision: str
) -> ImageCaptioner[Any]:
    """Return a copy that computes in `precision`, whatever it was trained in."""
    model, extractor = captioner.model, captioner.extractor
    if isinstance(model, Ensemble):
        model = Ensemble(member.copy(precision) for member in model.models)
    else:
        model = model.copy(precision)
    model.decoding = decoding
    for member in _members(model):
        member.decoder.prepare_export(decoding)
    return ImageCaptioner(extractor.with_precision(precision), model)


def _members(model: Any) -> Sequence[Captioner]:
    return model.models if isinstance(model, Ensemble) else [model]


def _describe(
    captioner: ImageCaptioner[Any], signatures: list[str], precision: str
) -> dict[str, Any]:
    model = captioner.model
    return {
        "mtsm_version": __version__,
        "tensorflow_version": tf.__version__,
        "signatures": signatures,
        "precision": precision,
        "words": len(model.vocabulary.words),
        "limits": {"pixels": MAX_PIXELS, "side": MAX_SIDE},
        "features": captioner.extractor.store_settings().in_effect(),
        "models": [member.settings.model_dump() for member in _members(model)],
        "decode": model.decoding.model_dump(),
    }
