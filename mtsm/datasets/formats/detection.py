"""Detect one caption file's format and read it."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mtsm.datasets.caption_file import CaptionFile
from mtsm.datasets.dataset import Record
from mtsm.datasets.formats import coco, flickr8k, karpathy
from mtsm.datasets.formats.json_files import read_json
from mtsm.datasets.images.names import portable
from mtsm.datasets.read_options import ReadOptions
from mtsm.datasets.reading import read_text
from mtsm.datasets.splits.assignment import canonical_split, split_in_name
from mtsm.datasets.tables import delimited, objects, records, workbook
from mtsm.datasets.tables.table import Table
from mtsm.errors import DatasetError

_JSON_LINES = (".jsonl", ".jsonlines", ".ndjson", ".jl")
JSON_SUFFIXES = (".json", *_JSON_LINES)
PUBLISHED_SUFFIXES = (".json", ".txt", ".token")
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".xlsx", ".xlsm", *_JSON_LINES)
UNREAD_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers", ".arrow")

logger = logging.getLogger(__name__)


def read_file(path: Path, options: ReadOptions) -> CaptionFile | None:
    """Return the file's records, or None if it is in no known format."""
    suffix = path.suffix.lower()
    if suffix in UNREAD_SUFFIXES:
        raise DatasetError(
            f"{path} is in a format that mtsm does not read. Save it as xlsx or CSV."
        )
    if suffix in (".xlsx", ".xlsm"):
        return _read_sheets(workbook.read(path, options), path, "xlsx", options)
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
    table = objects.read(document, path, options)
    return table and _read_table(table, path, "json", options)


def read_wrapped(path: Path, options: ReadOptions) -> CaptionFile | None:
    """Read a JSON object that holds its entries under a key, or under a key for each split."""
    if path.suffix.lower() != ".json":
        return None
    tables = objects.wrapped_tables(document := read_json(path, options.encoding), path, options)
    if "annotations" in tables and coco.file_names(document):  # Its ids are not its files' names.
        raise DatasetError(
            f"{path} is like COCO's, but no annotation has a 'caption'. Rename the key."
        )
    return _read_sheets(tables, path, "json", options)


def read_published(path: Path, options: ReadOptions) -> CaptionFile | None:
    """Read the file if it is in Flickr8k's, COCO's or Karpathy's format."""
    if path.suffix.lower() == ".json":
        return _read_published_json(read_json(path, options.encoding), path)
    return read_file(path, options) if flickr8k.file_matches(path, options.encoding) else None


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


def _read_sheets(
    tables: Mapping[str, Table], path: Path, format_name: str, options: ReadOptions
) -> CaptionFile | None:
    sheets, errors = {}, []
    for name, table in tables.items():
        try:
            if (file := _read_table(table, path, format_name, options)) and file.records:
                sheets[name] = file
        except DatasetError as error:
            errors.append(error)
            if split_in_name(name):
                raise
    if errors and not sheets:
        raise errors[0]
    if not sheets and (empty := [x for x in tables.values() if x.header and not x.rows]):
        raise DatasetError(f"{empty[0].source} has a header, and no rows below it.")
    for sheet_error in errors:
        logger.warning("%s It is passed over.", sheet_error)
    if len(sheets) < 2 and not (format_name == "json" and any(map(canonical_split, sheets))):
        return next(iter(sheets.values()), None)
    if not all(map(split_in_name, sheets)):
        names = ", ".join(map(repr, sheets))
        raise DatasetError(f"{path} has captions in each of {names}. Choose with --sheet.")
    files = [file.in_split(split_in_name(name)) for name, file in sheets.items()]
    return files[0]._replace(records=[record for file in files for record in file.records])
