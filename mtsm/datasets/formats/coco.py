"""COCO caption JSON: `images` and `annotations`, with the split in the file's name."""

import collections
import logging
from pathlib import Path
from typing import Any

from mtsm.datasets.dataset import Record
from mtsm.datasets.formats.json_files import field
from mtsm.datasets.formats.unusable_captions import is_flagged, warn_of_flagged
from mtsm.datasets.reading import int_if_integral, without_blanks
from mtsm.datasets.splits.assignment import split_in_name
from mtsm.datasets.tables.table import CAPTION_NAMES, best_named
from mtsm.errors import DatasetError

logger = logging.getLogger(__name__)


def matches(document: Any) -> bool:
    """Say whether this is a caption file, or a list of test images without captions."""
    if not isinstance(document, dict) or not isinstance(document.get("images"), list):
        return False
    annotations = document.get("annotations")
    if document["images"] and annotations and isinstance(annotations, list):
        return any(isinstance(entry, dict) and "caption" in entry for entry in annotations)
    first = next((image for image in document["images"][:1] if isinstance(image, dict)), {})
    return "file_name" in first and not best_named(first, CAPTION_NAMES[:1])


def read(document: Any, path: Path) -> list[Record]:
    """Return a record for each entry of `images`."""
    captions = read_annotations(document, path) if document.get("annotations") else {}
    split = split_in_name(path.stem)
    records: dict[str, Record] = {}
    for index, image in enumerate(document["images"]):
        where = f"{path}, images[{index}]"
        image_id = field(image, "id", (int, str), where)
        name = field(image, "file_name", (str,), where)
        record = Record(name, image_id, split, captions.get(str(image_id), ()))
        if records.setdefault(str(image_id), record) != record:
            raise DatasetError(
                f"{where} gives {name} the id {image_id!r}, which "
                f"{records[str(image_id)].name} has. Give each image its own id."
            )
    if orphans := [image_id for image_id in captions if image_id not in records]:
        logger.warning(
            "%s has captions for %d image ids that its 'images' lacks, such as %r. "
            "They are passed over.",
            *(path, len(orphans), orphans[0]),
        )
    return list(records.values())


def read_annotations(document: Any, path: Path) -> dict[str, tuple[str, ...]]:
    """Return the captions of each image id. Ids become strings, so that 7 and "7" match."""
    captions, flagged = collections.defaultdict(list), []
    for index, annotation in enumerate(field(document, "annotations", (list,), str(path))):
        where = f"{path}, annotations[{index}]"
        image_id = field(annotation, "image_id", (int, str), where)
        if is_flagged(annotation.items()):
            flagged.append(where)
        else:
            captions[str(image_id)].append(field(annotation, "caption", (str,), where))
    warn_of_flagged(flagged)
    return {image_id: without_blanks(texts) for image_id, texts in captions.items()}


def file_names(document: dict[str, Any]) -> dict[str, str]:
    """Return the file name of each image id that has one. Scoring references may have none."""
    images = document.get("images")
    return {
        str(int_if_integral(image.get("id"))): image["file_name"]
        for image in (images if isinstance(images, list) else ())
        if isinstance(image, dict) and isinstance(image.get("file_name"), str)
    }
