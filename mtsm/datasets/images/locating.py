"""Each record's image, and the name that a spreadsheet's changes had taken from it."""

import dataclasses
import logging
import operator
from pathlib import Path

from mtsm.datasets.dataset import Record
from mtsm.datasets.images.finder import ImageFinder
from mtsm.datasets.images.names import without_upload_prefix
from mtsm.datasets.images.numbers import number_in
from mtsm.utils.files import is_file
from mtsm.utils.paths import unescaped_name

logger = logging.getLogger(__name__)


def locate(
    records: list[Record], roots: list[Path], is_explicit: bool, restore_ids: bool
) -> tuple[list[Record], list[Path], ImageFinder]:
    """Return the records, which may have been renamed and merged, their paths and their finder."""
    finder = ImageFinder(roots, records, is_explicit)
    paths = list(map(finder.find, records))
    # A workbook's files may be named as its cells are stored, and not as they are shown.
    for respelt in _as_stored, _as_uploaded, _unescaped:
        pairs = zip(records, map(respelt, records), paths, strict=True)
        others = [new if new is not old and not is_file(path) else old for old, new, path in pairs]
        if any(map(operator.is_not, others, records)):
            other = ImageFinder(roots, others, is_explicit)
            if sum(map(is_file, found := list(map(other.find, others)))) > sum(map(is_file, paths)):
                records, paths, finder = others, found, other
    if restore_ids:
        records, paths = _with_restored_ids(records, paths, finder)
    return records, paths, finder


def _as_stored(record: Record) -> Record:
    return record.renamed(record.alias or record.name)


def _as_uploaded(record: Record) -> Record:
    return record.renamed(without_upload_prefix(record.name))


def _unescaped(record: Record) -> Record:
    return record.renamed(unescaped_name(record.name))


def _with_restored_ids(
    records: list[Record], paths: list[Path], finder: ImageFinder
) -> tuple[list[Record], list[Path]]:
    """Name `7.0` as its file `0007.jpg` is named, so that it is split as in an intact table."""
    merged: dict[tuple[str, str | None], tuple[Record, Path]] = {}
    doubtful = []
    for record, path in zip(records, paths, strict=True):
        folder, slash, base = record.name.rpartition("/")
        if (number := number_in(base)) and path.name != base and is_file(path):
            doubtful += [(record.name, path, twin) for twin in finder.twins(record) if twin != path]
            if path.stem.casefold() != base.casefold():
                image_id = folder + slash + number
                record = dataclasses.replace(
                    record, name=folder + slash + path.stem, image_id=image_id
                )
        if known := merged.get((record.name, record.split)):
            record = known[0].joined(record)
        merged[record.name, record.split] = record, path
    if doubtful:
        logger.warning(
            "The id %s is taken for %s, but may be %s without its zeros. Such ids: %d. To be sure, "
            "give the files' whole names.",
            *(*doubtful[0], len(doubtful)),
        )
    return [record for record, _ in merged.values()], [path for _, path in merged.values()]
