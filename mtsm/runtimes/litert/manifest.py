"""The files of a LiteRT folder, and what `litert.json` says of them."""

from pathlib import Path
from typing import Any

import pydantic

from mtsm.errors import ExportError
from mtsm.settings.groups import DecodeSettings, FeatureSettings, explain
from mtsm.settings.seams import LITERT_MANIFEST
from mtsm.text.tokenizer import SpecialIds
from mtsm.utils.files import read_manifest, write_json

FORMAT_VERSION = 1

EXTRACTOR, DECODER, SUBWORDS = "extractor.tflite", "decoder.tflite", "tokenizer.json"
EXTRACT = "extract"  # The extractor's signature.


class Manifest(pydantic.BaseModel):
    """All that a program needs beside the two networks.

    Attributes:
        image_side: Of the extractor's square input.
        boxes, labels: The regions, which are the same for every image.
        prompt: A language model's further inputs to `encode`.
        checksums: The CRC-32 of each other file that captioning reads.
    """

    format_version: int = FORMAT_VERSION
    mtsm_version: str
    features: FeatureSettings
    decode: DecodeSettings
    feature_width: int
    image_side: int
    boxes: list[tuple[float, float, float, float]]
    labels: list[str]
    prompt: dict[str, Any]
    special_ids: SpecialIds
    tokenizer: dict[str, Any]
    checksums: dict[str, str]

    @pydantic.field_validator("checksums")
    @classmethod
    def _known_files(cls, checksums: dict[str, str]) -> dict[str, str]:
        if checksums.keys() - {SUBWORDS} != {EXTRACTOR, DECODER}:
            raise ValueError(f"the files must be {EXTRACTOR}, {DECODER} and at most {SUBWORDS}")
        return checksums

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        """Return a folder's manifest."""
        path = folder / LITERT_MANIFEST
        try:
            return cls.model_validate(read_manifest(path, FORMAT_VERSION, ExportError))
        except pydantic.ValidationError as error:
            raise ExportError(f"{path} cannot be used: {explain(error)}") from None

    def write(self, folder: Path) -> None:
        """Undo `read`."""
        write_json(folder / LITERT_MANIFEST, self.model_dump(mode="json"))
