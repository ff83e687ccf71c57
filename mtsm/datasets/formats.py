"""Detect one caption file's format and read it."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from mtsm.datasets import coco, flickr8k, karpathy
from mtsm.datasets.dataset import Record
from mtsm.datasets.image_names import portable
from mtsm.datasets.read_options import ReadOptions
from mtsm.datasets.reading import read_json, read_text
from mtsm.datasets.splits import split_in_name
from mtsm.datasets.tables import delimited, objects, records, workbook
from mtsm.datasets.tables.table import Table
from mtsm.errors import DatasetError

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
PUBLISHED_SUFFIXES = (".json", ".txt", ".token")
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".xlsx", ".xlsm", ".jsonl", ".ndjson")
UNREAD_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers", ".parquet", ".arrow")

logger = logging.getLogger(__name__)


class CaptionFile(NamedTuple):
    """A parsed caption file. For a table, `columns` maps each role to its column's title."""

    path: Path
    format: str
    records: list[Record]
    columns: Mapping[str, str] = {}


def read_file(path: Path, options: ReadOptions) -> CaptionFile | None:
    """Return the file's records, or None if it is in no known format."""
    suffix = path.suffix.lower()
    if suffix in UNREAD_SUFFIXES:
        raise DatasetError(
            f"{path} is in a format that mtsm does not read. Save it as xlsx or CSV."
        )
    if suffix in (".xlsx", ".xlsm"):
        return _read_workbook(path, options)
    if suffix in JSON_SUFFIXES:
        return read_document(read_json(path, options.encoding), path, options)
    text = read_text(path, options.encoding)
    if not options.for_tables and flickr8k.matches(text):
        return _published(path, "flickr8k", flickr8k.read(text, path))
    return _read_table(delimited.read(text, path, options), path, "table", options)


def read_document(document: Any, path: Path, options: ReadOptions) -> CaptionFile | None:
    """Return the records of a parsed JSON document."""
    if file := _read_published_json(document, path):
        return file
    table = objects.read(document, path)
    return table and _read_table(table, path, "json", options)


def read_published(path: Path, options: ReadOptions) -> CaptionFile | None:
    """Read the file if it is in Flickr8k's, COCO's or Karpathy's format."""
    if path.suffix.lower() == ".json":
        return _read_published_json(read_json(path, options.encoding), path)
    return read_file(path, options) if flickr8k.file_matches(path, options.encoding) else None


def in_split(file: CaptionFile, split: str | None) -> CaptionFile:
    """Assign the file's images to `split`, unless the file already gives splits."""
    if any(record.split for record in file.records):
        return file
    return file._replace(records=[dataclasses.replace(r, split=split) for r in file.records])


def _read_published_json(document: Any, path: Path) -> CaptionFile | None:
    if karpathy.matches(document):
        return _published(path, "karpathy", karpathy.read(document, path))
    if coco.matches(document):
        return _published(path, "coco", coco.read(document, path))
    return None


def _published(path: Path, format_name: str, file_records: list[Record]) -> CaptionFile:
    # Stored runs' seeded splits depend on these names, so POSIX paths must not be rewritten.
    return CaptionFile(path, format_name, portable(file_records, keep_posix=True))


def _read_table(
    table: Table, path: Path, format_name: str, options: ReadOptions
) -> CaptionFile | None:
    parsed = records.read(table, options)
    return parsed and CaptionFile(path, format_name, *parsed)


def _read_workbook(path: Path, options: ReadOptions) -> CaptionFile | None:
    sheets, errors = {}, []
    for name, table in workbook.read(path, options).items():
        try:
            if (file := _read_table(table, path, "xlsx", options)) and file.records:
                sheets[name] = file
        except DatasetError as error:
            errors.append(error)
            if split_in_name(name):
                raise
    if errors and not sheets:
        raise errors[0]
    for sheet_error in errors:
        logger.warning("%s It is passed over.", sheet_error)
    if len(sheets) < 2:
        return next(iter(sheets.values()), None)
    if not all(map(split_in_name, sheets)):
        names = ", ".join(map(repr, sheets))
        raise DatasetError(f"{path} has captions in the sheets {names}. Choose with --sheet.")
    files = [in_split(file, split_in_name(name)) for name, file in sheets.items()]
    return files[0]._replace(records=[record for file in files for record in file.records])
