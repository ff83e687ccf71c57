"""What `litert.json` says of a LiteRT folder."""

import re
from pathlib import Path
from typing import Any, Self

import pydantic

from mtsm import __version__
from mtsm.errors import ExportError
from mtsm.settings.as_text import explain
from mtsm.settings.groups import DecodeSettings, FeatureSettings
from mtsm.settings.seams import LITERT_MANIFEST
from mtsm.text.tokenizer import SpecialIds
from mtsm.utils.files import read_manifest

FORMAT_VERSION = 2

EXTRACTOR, DECODER = "extractor", "decoder"  # A network's file is its name with `.tflite`.
EXTRACT = "extract"  # The extractor's signature.
RUN = "run"  # The signature of a network that has only one.
SUBWORDS = "tokenizer.json"
IMAGE_TOWER = "recogniser"  # A folder of its own within that of a model which takes hints.


class Manifest(pydantic.BaseModel):
    """What every folder has.

    Attributes:
        checksums: The CRC-32 of each network's file, and of the others that are read with them.
    """

    format_version: int = FORMAT_VERSION
    mtsm_version: str = __version__
    checksums: dict[str, str] = {}

    @pydantic.field_validator("checksums")
    @classmethod
    def _plain_names(cls, checksums: dict[str, str]) -> dict[str, str]:
        if not all(re.fullmatch(r"\w+\.(tflite|json)", name) for name in checksums):
            raise ValueError("the files must be networks and JSON files in the folder itself")
        return checksums

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Return a folder's manifest."""
        path = folder / LITERT_MANIFEST
        try:
            return cls.model_validate(read_manifest(path, FORMAT_VERSION, ExportError))
        except pydantic.ValidationError as error:
            raise ExportError(f"{path} cannot be used: {explain(error)}") from None


class ExtractorManifest(Manifest):
    """A folder with an extractor.

    Attributes:
        features: The settings of its feature store.
        source: What `RegionExtractor.source_digest` gave.
        image_side: Of the extractor's square input.
        boxes, labels: The regions, which are the same for every image.
    """

    features: FeatureSettings
    source: str = ""
    image_side: int
    boxes: list[tuple[float, float, float, float]]
    labels: list[str]


class CaptionerManifest(ExtractorManifest):
    """A folder with a decoder too.

    Attributes:
        prompt: A language model's further inputs to `encode`, for the settings in `decode`.
    """

    decode: DecodeSettings
    feature_width: int
    prompt: dict[str, Any]
    special_ids: SpecialIds
    tokenizer: dict[str, Any]
