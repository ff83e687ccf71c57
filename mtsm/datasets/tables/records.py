"""A table's rows to one record an image."""

import logging
import unicodedata

from mtsm.datasets.dataset import Record
from mtsm.datasets.read_options import ReadOptions
from mtsm.datasets.splits import canonical_split
from mtsm.datasets.tables.cells import captions_in, name_in, value_in
from mtsm.datasets.tables.columns import Columns, choose_columns, column_title, names_images
from mtsm.datasets.tables.stray_separators import mend_rows
from mtsm.datasets.tables.table import Row, Table, header_score, is_image_name
from mtsm.errors import DatasetError

logger = logging.getLogger(__name__)


def read(table: Table, options: ReadOptions) -> tuple[list[Record], dict[str, str]] | None:
    """Return the records and each role's column, or None if the table names no images."""
    if header := table.header:  # Files that were joined repeat it.
        again = header, ["\ufeff" + header[0], *header[1:]]
        table = table._replace(rows=[row for row in table.rows if row.cells not in again])
    if not names_images(table, options):
        return None
    table = mend_rows(table, allow_unnamed=bool(options.caption_columns))
    columns = choose_columns(table, options)
    if columns is None:
        return None
    if table.header and not header_score(table.header, options.column_names):
        logger.warning("%s: %.200r is taken for the header.", table.source, table.header)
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
    nameless, wordless, heading = [], [], Row(0, table.header or []).cell(columns.image)
    for row in table.rows:
        name = name_in(row.cell(columns.image))
        if name and name == heading:  # A header of two rows, merged.
            continue
        cells = [row.cell(column) for column in columns.captions]
        cells = list(map(value_in, cells)) if len(cells) > 1 else cells
        captions = [text for cell in cells for text in captions_in(cell)]
        if not name or not (captions or is_image_name(name)):
            nameless.append(row)
            continue
        if not captions:
            wordless.append(row)
        if split := _split(table, row, columns.split):
            splits.setdefault(name, split)
        group = unicodedata.normalize("NFC", value_in(row.cell(columns.group))).casefold()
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


def _split(table: Table, row: Row, column: int | None) -> str | None:
    text = value_in(row.cell(column))
    text = "val" if text.lower() in ("eval", "evaluation") else text
    if text and not canonical_split(text):
        raise DatasetError(
            f"{table.place(row)} has the split {text!r:.60}. Use train, val or test; or name "
            "another --split-column, or `none`."
        )
    return canonical_split(text)
