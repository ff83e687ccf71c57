"""COCO results files, and the references that they are scored against."""

from collections.abc import Mapping
from pathlib import Path

from mtsm.datasets import coco
from mtsm.datasets.dataset import ImageId
from mtsm.datasets.loading import read_caption_files
from mtsm.datasets.reading import field, read_json
from mtsm.errors import DatasetError
from mtsm.files import write_json


def write_results(path: Path, captions: Mapping[ImageId, str]) -> None:
    """Write `[{"image_id", "caption"}]`."""
    write_json(path, [{"image_id": key, "caption": text} for key, text in captions.items()])


def read_results(path: Path) -> dict[ImageId, str]:
    """Return the caption of each image id. Ids become text, so that 7 and "7" are one image."""
    document = read_json(path)
    if not isinstance(document, list):
        raise DatasetError(
            f'{path} is not a COCO results file, which is a list of {{"image_id", "caption"}}. '
            "The predictions come first, then the references."
        )
    captions: dict[ImageId, str] = {}
    for index, entry in enumerate(document):
        place = f"{path}, entry {index}"
        image_id = str(field(entry, "image_id", (int, str), place))
        if image_id in captions:
            raise DatasetError(f"{path} has two captions for the image {image_id}. Keep one.")
        captions[image_id] = field(entry, "caption", (str,), place)
    return captions


def read_references(path: Path) -> dict[ImageId, tuple[str, ...]]:
    """Return the captions of each image id, as text, from any data set or bare `annotations`."""
    if path.is_file() and path.suffix.lower() == ".json":
        document = read_json(path)
        if isinstance(document, dict) and "annotations" in document:
            return {str(key): texts for key, texts in coco.read_annotations(document, path).items()}
    records = [record for file in read_caption_files(path) for record in file.records]
    references: dict[ImageId, tuple[str, ...]] = {}
    for record in records:
        if references.setdefault(str(record.image_id), record.captions) != record.captions:
            raise DatasetError(
                f"{path} uses the image id {record.image_id} twice. Name one split's caption file."
            )
    return references
