"""A table's rows to one record an image."""

import ast
import json
import logging
import re
import unicodedata
import warnings

from mtsm.datasets.dataset import Record
from mtsm.datasets.read_options import ReadOptions
from mtsm.datasets.reading import clean_captions
from mtsm.datasets.splits import canonical_split
from mtsm.datasets.tables.columns import Columns, choose_columns, column_title, names_images
from mtsm.datasets.tables.stray_separators import mend_rows
from mtsm.datasets.tables.table import Row, Table, is_image_name
from mtsm.errors import DatasetError

_LIST = re.compile(r"""\[\s*(["'].*)?\]""", re.DOTALL)
_MAX_LIST_LENGTH = 100_000

logger = logging.getLogger(__name__)


def read(table: Table, options: ReadOptions) -> tuple[list[Record], dict[str, str]] | None:
    """Return the records and each role's column, or None if the table names no images."""
    if table.header:  # Files that were joined repeat it.
        table = table._replace(rows=[row for row in table.rows if row.cells != table.header])
    if not names_images(table, options):
        return None
    table = mend_rows(table, allow_unnamed=bool(options.caption_columns))
    columns = choose_columns(table, options)
    if columns is None:
        return None
    titles = {
        role: ", ".join(column_title(table, i) for i in (own if isinstance(own, list) else [own]))
        for role, own in columns._asdict().items()
        if own is not None
    }
    return _records(table, columns), titles


def _records(table: Table, columns: Columns) -> list[Record]:
    entries: list[tuple[str, str | None, list[str]]] = []
    splits: dict[str, str] = {}
    groups: dict[str, str] = {}
    nameless, wordless = [], []
    for row in table.rows:
        name = _name(row.cell(columns.image))
        captions = [text for column in columns.captions for text in _captions(row.cell(column))]
        if not name or not (captions or is_image_name(name)):
            nameless.append(row)
            continue
        if not captions:
            wordless.append(row)
        if split := _split(table, row, columns.split):
            splits.setdefault(name, split)
        group = unicodedata.normalize("NFC", row.cell(columns.group)).casefold()
        if group and groups.setdefault(name, group) != group:
            raise DatasetError(
                f"{table.place(row)} puts {name} in the group {group!r}, and an earlier row in "
                f"{groups[name]!r}. Give it one group, or use --group-column none."
            )
        entries.append((name, split, captions))
    for rows, fault in (nameless, "no image, which are passed over"), (wordless, "no caption"):
        if rows:
            logger.warning("Rows with %s: %d, from %s.", fault, len(rows), table.place(rows[0]))

    # A split may be given in one of an image's rows alone.
    merged: dict[tuple[str, str | None], list[str]] = {}
    for name, split, captions in entries:
        merged.setdefault((name, split or splits.get(name)), []).extend(captions)
    return [
        Record(name, name, split, tuple(captions), groups.get(name))
        for (name, split), captions in merged.items()
    ]


def _name(cell: str) -> str:
    name = re.sub(r"#\d+$", "", cell) if is_image_name(cell) else cell
    return unicodedata.normalize("NFC", name)


def _split(table: Table, row: Row, column: int | None) -> str | None:
    text = row.cell(column)
    if text and not canonical_split(text):
        raise DatasetError(
            f"{table.place(row)} has the split {text!r:.60}. Use train, val or test; or name "
            "another --split-column, or `none`."
        )
    return canonical_split(text)


def _captions(cell: str) -> tuple[str, ...]:
    """Return a cell's caption, or all of a list as JSON or pandas writes it."""
    if len(cell) < _MAX_LIST_LENGTH and _LIST.fullmatch(cell):
        for parse in json.loads, ast.literal_eval:
            try:
                with warnings.catch_warnings(action="ignore"):  # Of a stray backslash.
                    texts = parse(cell)
            except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                continue
            if isinstance(texts, list) and all(isinstance(text, str) for text in texts):
                return clean_captions(texts)
    return clean_captions([cell])
