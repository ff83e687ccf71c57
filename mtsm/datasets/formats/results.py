"""COCO results files, and the references that they are scored against."""

from pathlib import Path
from typing import Any

from mtsm.datasets.dataset import ImageId, Record
from mtsm.datasets.discovery import read_caption_files
from mtsm.datasets.formats import coco, detection
from mtsm.datasets.formats.json_files import Repeated, each_pair, field, read_json
from mtsm.datasets.loading import records_of
from mtsm.datasets.read_options import ReadOptions
from mtsm.errors import DatasetError

_ID_KEYS = ("image_id", "image", "file_name", "filename", "id")


def read_results(path: Path) -> dict[ImageId, str]:
    """Return the caption of each image id. Ids become strings, so that 7 and "7" match."""
    document = read_json(path)
    if isinstance(document, dict) and "caption" in document:
        document = [document]  # One line of `mtsm caption --json`.
    elif isinstance(document, dict) and all(
        isinstance(value, str | Repeated | None) for value in document.values()
    ):
        document = [{"image_id": key, "caption": text} for key, text in each_pair(document)]
    if not isinstance(document, list):
        raise DatasetError(
            f'{path} is not a COCO results file, which is a list of {{"image_id", "caption"}}. '
            "The predictions come first, then the references."
        )
    captions: dict[ImageId, str] = {}
    for index, entry in enumerate(document):
        where = f"{path}, entry {index}"
        key = next(
            (key for key in _ID_KEYS if isinstance(entry, dict) and key in entry), "image_id"
        )
        image_id = str(field(entry, key, (int, str), where))
        if image_id in captions:
            raise DatasetError(f"{path} has two captions for the image {image_id}. Keep one.")
        is_null = entry.get("caption", "") is None
        captions[image_id] = "" if is_null else field(entry, "caption", (str,), where)
    return captions


def read_reference_records(path: Path, **options: Any) -> dict[ImageId, Record]:
    """Return each image's record by its id as a string, from any data set or bare `annotations`."""
    reading, files = ReadOptions(**options), None
    if path.is_file() and path.suffix.lower() == ".json":
        document = read_json(path, reading.encoding)
        if isinstance(document, dict) and "annotations" in document:
            names = coco.file_names(document)
            captions = coco.read_annotations(document, path).items()
            return {key: Record(names.get(key, key), key, None, texts) for key, texts in captions}
        file = detection.read_document(document, path, reading)
        files = file and [file]
    references: dict[ImageId, Record] = {}
    for record in records_of(files or read_caption_files(path, reading)):
        if references.setdefault(str(record.image_id), record).captions != record.captions:
            raise DatasetError(
                f"{path} uses the image id {record.image_id} twice. Name one split's caption file."
            )
    return references
