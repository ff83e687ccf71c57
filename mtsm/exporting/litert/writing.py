"""Converting a captioner into the files of a LiteRT folder."""

import shutil
from pathlib import Path
from typing import Any

from mtsm.errors import ExportError
from mtsm.inference.captioner import ImageCaptioner
from mtsm.runtimes.litert.converter import finish_folder
from mtsm.runtimes.litert.staging import stage_folder
from mtsm.settings.groups import FeatureSettings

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
    finish_folder(folder, stage_folder(captioner.model, captioner.extractor, folder), int8)
    shutil.copyfile(_NOTE, folder / _NOTE.name)
