"""COCO results files, and the references that they are scored against."""

import logging
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from mtsm.datasets.cleaning import texts_in
from mtsm.datasets.dataset import ImageId, Record
from mtsm.datasets.discovery import read_caption_files
from mtsm.datasets.formats import coco, detection
from mtsm.datasets.formats.json_files import Repeated, each_pair, field, read_json
from mtsm.datasets.images.numbers import number_in
from mtsm.datasets.loading import records_of
from mtsm.datasets.read_options import ReadOptions
from mtsm.datasets.tables.language import is_mostly, is_sentence
from mtsm.datasets.tables.table import ANSWER_NAMES, SAMPLE_ROWS, best_named, normalize_name
from mtsm.errors import DatasetError

_ID_KEYS = ("image_id", "image", "file_name", "filename", "img_id", "imgid", "id")
_PREDICTION_NAMES = (
    "(model)?(pred(ict(ed|ions?))?|gen(erat(ed|ion))?|hyp(othesis)?|candidate)(captions?|texts?)?"
    "|caption(pred|gen).*",
)
_ANSWER_NAMES = (*ANSWER_NAMES, "model(output|caption|answer|response)|result")
_REFERENCE_NAMES = ("(gt|groundtruth|gold|ref|true|target|label|prompt|question).*|.*(gt|ref)",)

logger = logging.getLogger(__name__)


def read_results(path: Path, references: Iterable[str] = ()) -> dict[ImageId, str]:
    """Return the caption of each image id. Ids become strings, so that 7 and "7" match.

    Args:
        references: Their texts. A results file may hold them beside its predictions.
    """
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
    document = [_flattened(entry) if isinstance(entry, dict) else entry for entry in document]
    text_key = _prediction_key([x for x in document if isinstance(x, dict)], references, path)
    for index, entry in enumerate(document):
        where = f"{path}, entry {index}"
        key = next(
            (key for key in _ID_KEYS if isinstance(entry, dict) and key in entry), "image_id"
        )
        image_id = str(field(entry, key, (int, str), where))
        if image_id in captions:
            raise DatasetError(f"{path} has two captions for the image {image_id}. Keep one.")
        is_null = entry.get(text_key, "") is None
        captions[image_id] = "" if is_null else field(entry, text_key, (str,), where)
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


def by_predicted_ids(
    references: dict[ImageId, Record], predicted: Collection[ImageId]
) -> dict[ImageId, Record]:
    """Return the references under their table's own ids, if the predictions go by those."""
    listed: dict[ImageId, Record] = {x.listed_id: x for x in references.values() if x.listed_id}
    is_unique = len(listed) == len(references)
    if not (is_unique and all(key in listed for key in predicted)):
        return references
    by_number: dict[Any, Record] = {
        number_in(Path(record.name).stem): record for record in references.values()
    }
    if all(key in by_number for key in predicted):
        key = next((key for key in predicted if by_number[key] is not listed[key]), None)
        if key is not None:
            raise DatasetError(
                f"The predictions' image {key} could be {by_number[key].name} by its name, or "
                f"{listed[key].name} by the references' column of ids. Remove that column, or "
                "give the predictions file names."
            )
    return listed


def _flattened(entry: dict[str, Any]) -> dict[str, Any]:
    """A pipeline gives a list of one text, or an object that holds the text."""
    flat = {}
    for key, value in entry.items():
        value = value[0] if isinstance(value, list) and len(value) == 1 else value
        if isinstance(value, dict) and len(texts := texts_in(value)) == 1:
            value = texts[0]
        flat[key] = value
    return flat


def _are_among(captions: list[str], references: Iterable[str]) -> bool:
    known = set(map(normalize_name, references))  # Without case and punctuation.
    return is_mostly(lambda caption: normalize_name(caption) in known, captions)


def _prediction_key(entries: list[dict[str, Any]], references: Iterable[str], path: Path) -> str:
    """An evaluation script often adds its output to entries whose `caption` is the reference."""
    columns: dict[str, list[str]] = {}
    for entry in entries[:SAMPLE_ROWS]:
        for key, value in entry.items():
            is_named = best_named([key], _PREDICTION_NAMES)  # Then even a wrong type must show.
            if key not in _ID_KEYS and (isinstance(value, str) or is_named):
                columns.setdefault(key, []).append(str(value).strip())
    captions = columns.pop("caption", [])
    rivals = [key for key, texts in columns.items() if texts != captions]
    found = best_named(rivals, _PREDICTION_NAMES)
    if rivals and not found and (not captions or _are_among(captions, references)):
        others = [key for key in rivals if not best_named([key], _REFERENCE_NAMES)]
        found = best_named(others, _ANSWER_NAMES)
        texts = [x for x in others if is_mostly(is_sentence, columns[x]) and x != "error"]
        if captions and texts and not found:
            raise DatasetError(
                f"In {path}, 'caption' holds the references. If {texts[0]!r} holds the "
                "predictions, rename it to 'prediction'. If not, remove it."
            )
    if len(found) > 1:
        names = " and ".join(map(repr, found))
        raise DatasetError(f"In {path}, {names} could each hold the predictions. Keep one.")
    if found and captions:
        logger.warning("In %s, %r is scored, and not 'caption'.", path, found[0])
    return found[0] if found else "caption"
