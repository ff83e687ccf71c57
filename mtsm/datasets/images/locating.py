"""Each record's image, and the name that a spreadsheet's changes had taken from it."""

import dataclasses
import logging
from pathlib import Path

from mtsm.datasets.dataset import Record
from mtsm.datasets.images.finder import ImageFinder
from mtsm.datasets.images.numbers import number_in
from mtsm.utils.files import is_file

logger = logging.getLogger(__name__)


def locate(
    records: list[Record], roots: list[Path], is_explicit: bool, restore_ids: bool
) -> tuple[list[Record], list[Path], ImageFinder]:
    """Return the records, which may have been renamed and merged, their paths and their finder."""
    finder = ImageFinder(roots, records, is_explicit)
    paths = list(map(finder.find, records))
    if any(record.alias and not is_file(path) for record, path in zip(records, paths, strict=True)):
        # A workbook's files may be named as its cells are stored, and not as they are shown.
        stored = list(map(_as_stored, records))
        other = ImageFinder(roots, stored, is_explicit)
        if sum(map(is_file, others := list(map(other.find, stored)))) > sum(map(is_file, paths)):
            records, paths, finder = stored, others, other
    if restore_ids:
        records, paths = _with_restored_ids(records, paths, finder)
    return records, paths, finder


def _as_stored(record: Record) -> Record:
    name = record.alias or record.name
    return dataclasses.replace(record, name=name, image_id=name)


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
            record = dataclasses.replace(known[0], captions=known[0].captions + record.captions)
        merged[record.name, record.split] = record, path
    if doubtful:
        logger.warning(
            "The id %s is taken for %s, but may be %s without its zeros. Such ids: %d. To be sure, "
            "give the files' whole names.",
            *(*doubtful[0], len(doubtful)),
        )
    return [record for record, _ in merged.values()], [path for _, path in merged.values()]
