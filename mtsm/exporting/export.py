"""Writing a captioner as the next numbered version in a model's folder."""

import logging
import shutil
from pathlib import Path
from typing import Any

import tensorflow as tf

from mtsm import __version__
from mtsm.errors import ExportError, SettingsError
from mtsm.exporting.checking import check_export
from mtsm.exporting.graph import trace_signatures
from mtsm.exporting.litert.checking import check_folder
from mtsm.exporting.warmup import write_warmup
from mtsm.inference import matching
from mtsm.inference.captioner import ImageCaptioner
from mtsm.runtimes.litert.converter import convert_folder
from mtsm.runtimes.litert.manifest import IMAGE_TOWER
from mtsm.runtimes.litert.staging import stage_captioner, stage_extractor
from mtsm.runtimes.litert.tracing import frozen_copy, members_of, require_plain_search
from mtsm.runtimes.tf_serving.protocol import (
    DEFAULT_FOLDERS,
    LITERT,
    MAX_PIXELS,
    MAX_SIDE,
    SAVED_MODEL,
)
from mtsm.settings.seams import LITERT_MANIFEST
from mtsm.utils.files import (
    PathLike,
    local_path,
    no_room_as_error,
    publish_numbered,
    scratch_folder,
    write_json,
)
from mtsm.utils.saved_models import save_signatures

_SERVER_FILES = Path(__file__).with_name("server")  # TF Serving's configuration, and a note.
_LITERT_NOTE = Path(__file__).with_name("litert") / "README.md"
_MARKS = {SAVED_MODEL: "saved_model.pb", LITERT: LITERT_MANIFEST}

logger = logging.getLogger(__name__)


def export(
    captioner: ImageCaptioner[Any],
    out: PathLike | None = None,
    *,
    format: str = SAVED_MODEL,
    precision: str = "float32",
    float16: bool = False,
    **decoding: Any,
) -> Path:
    """Write a model from images to captions, check it, and return its version's folder.

    Args:
        captioner: With imported features, it gets the `from_features` signature alone.
        out: The model's folder, in which each export is the next integer. By default it is
            saved_models/mtsm, or litert_models/mtsm.
        format: "saved-model" for TF Serving, or "litert" for `mtsm.load_litert` and devices.
        precision: "float32", or for LiteRT "int8".
        float16: A SavedModel computes in float16, which is for a GPU. The weights stay in float32.
        **decoding: Changes to the model's `decode` settings.

    Example:

    ```python
    str(mtsm.export(captioner, "saved_models/mtsm", beam_size=5))  # "saved_models/mtsm/1"
    ```
    """
    _check_format(format, precision, float16)
    if format == LITERT:
        if reason := captioner.extractor.settings.litert_obstacle:
            raise ExportError(
                f"This model cannot be exported for LiteRT: {reason}. Export a SavedModel, or "
                "train a preset without boxes: mtsm-fast, mtsm-best, mtsm-siglip or mtsm-lm."
            )
        require_plain_search(captioner.model)
    settings = captioner.runtime.request(**decoding).decoding
    out = local_path(DEFAULT_FOLDERS[format] if out is None else out)
    if settings.is_sampling:
        raise SettingsError(
            "An export gives each image its best caption, so it cannot draw at random. Set "
            "decode.temperature, decode.top_k and decode.top_p to none."
        )
    _check_destination(out, format)
    dtype = "mixed_float16" if float16 else "float32"
    served = ImageCaptioner(
        captioner.extractor.with_precision(dtype), frozen_copy(captioner.model, settings, dtype)
    )
    with no_room_as_error(f"an export in {out}"), scratch_folder(out) as scratch:
        if format == LITERT:
            _write_litert(served, scratch / "version", precision == "int8")
        else:
            _write_saved_model(served, scratch / "version", dtype)
        return publish_numbered(scratch / "version", out)


def _check_format(format: str, precision: str, float16: bool) -> None:
    if format not in DEFAULT_FOLDERS:
        raise SettingsError(f"The format is {' or '.join(DEFAULT_FOLDERS)}, not {format!r}.")
    if precision not in ("float32", "int8"):
        raise SettingsError(f"An export's precision is float32 or int8, not {precision!r}.")
    if format == SAVED_MODEL and precision == "int8":
        raise SettingsError("TF Serving cannot run mtsm's int8. Add --format litert.")
    if format == LITERT and float16:
        raise SettingsError("--float16 is for a SavedModel on a GPU. LiteRT has --precision int8.")


def _check_destination(out: Path, format: str) -> None:
    if any((out / name).exists() for name in (*_MARKS.values(), "run.json")):
        raise ExportError(
            f"{out} holds a SavedModel, a LiteRT folder or a run. Name the folder for a model's "
            f"numbered versions, such as {DEFAULT_FOLDERS[format]}."
        )
    if any(any(out.glob(f"[0-9]*/{mark}")) for kind, mark in _MARKS.items() if kind != format):
        raise ExportError(
            f"{out} has versions in the other format, and TF Serving loads whichever has the "
            f"highest number. Name another folder, such as {DEFAULT_FOLDERS[format]}."
        )


def _write_litert(served: ImageCaptioner[Any], folder: Path, int8: bool) -> None:
    logger.info("Converting the networks.")
    convert_folder(folder, stage_captioner(served.model, served.extractor, folder), int8)
    if served.model.decoding.hints:
        convert_folder(
            own := folder / IMAGE_TOWER, stage_extractor(_image_tower(served), own), int8
        )
    shutil.copyfile(_LITERT_NOTE, folder / _LITERT_NOTE.name)
    logger.info("Checking them against the Keras model.")
    check_folder(folder, served, int8)


def _write_saved_model(served: ImageCaptioner[Any], folder: Path, precision: str) -> None:
    logger.info("Tracing and saving the graph.")
    for member in members_of(served.model):
        member.decoder.merge_adapters(served.model.decoding)
    tower = _image_tower(served) if served.model.decoding.is_hinted else None
    signatures, extras = trace_signatures(served, tower), folder / "assets.extra"
    save_signatures(signatures, folder)
    write_json(extras / "mtsm.json", _export_details(served, list(signatures), precision))
    write_warmup(extras, signatures, served)
    for path in _SERVER_FILES.iterdir():
        shutil.copyfile(path, extras / path.name)
    logger.info("Checking it against the Keras model.")
    is_approximate = precision != "float32" or bool(tf.config.get_visible_devices("GPU"))
    check_export(folder, served, is_approximate)


def _image_tower(served: ImageCaptioner[Any]) -> Any:
    tower: Any = matching.default_matcher(served.runtime.precision).embedder.extractor
    tower.build(None)
    return tower


def _export_details(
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
        "models": [member.settings.model_dump() for member in members_of(model)],
        "decode": model.decoding.model_dump(),
    }
