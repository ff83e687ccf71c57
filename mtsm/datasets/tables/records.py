"""Turn a table's rows into one record per image."""

import logging
import unicodedata

from mtsm.datasets.dataset import Record
from mtsm.datasets.read_options import ReadOptions
from mtsm.datasets.splits import canonical_split
from mtsm.datasets.tables.cells import captions_in, name_in, value_in
from mtsm.datasets.tables.columns import Columns, choose_columns, column_title, has_image_column
from mtsm.datasets.tables.stray_separators import repair_rows
from mtsm.datasets.tables.table import Row, Table, header_score, is_image_name
from mtsm.errors import DatasetError

logger = logging.getLogger(__name__)


def read(table: Table, options: ReadOptions) -> tuple[list[Record], dict[str, str]] | None:
    """Return the records and each role's column, or None if the table names no images."""
    if header := table.header:  # Concatenated files repeat it.
        repeats = header, ["\ufeff" + header[0], *header[1:]]
        table = table._replace(rows=[row for row in table.rows if row.cells not in repeats])
    if not has_image_column(table, options):
        return None
    table = repair_rows(table, allow_unnamed=bool(options.caption_columns))
    columns = choose_columns(table, options)
    if columns is None:
        return None
    if table.header and not header_score(table.header, options.column_names):
        logger.warning("%s: %.200r is taken for the header.", table.source, table.header)
    titles = {
        role: ", ".join(
            column_title(table, i) for i in (index if isinstance(index, list) else [index])
        )
        for role, index in columns._asdict().items()
        if index is not None
    }
    return _records(table, columns), titles


def _records(table: Table, columns: Columns) -> list[Record]:
    entries: list[tuple[str, str | None, list[str]]] = []
    splits: dict[str, str] = {}
    groups: dict[str, str] = {}
    without_image, without_caption, heading = [], [], Row(0, table.header or []).cell(columns.image)
    for row in table.rows:
        name = name_in(row.cell(columns.image))
        if name and name == heading:  # The second row of a merged two-row header.
            continue
        cells = [row.cell(column) for column in columns.captions]
        cells = list(map(value_in, cells)) if len(cells) > 1 else cells
        captions = [text for cell in cells for text in captions_in(cell)]
        if not name or not (captions or is_image_name(name)):
            without_image.append(row)
            continue
        if not captions:
            without_caption.append(row)
        if split := _split(table, row, columns.split):
            splits.setdefault(name, split)
        group = unicodedata.normalize("NFC", value_in(row.cell(columns.group))).casefold()
        if group and groups.setdefault(name, group) != group:
            raise DatasetError(
                f"{table.locate(row)} puts {name} in the group {group!r}, and an earlier row in "
                f"{groups[name]!r}. Give it one group, or use --group-column none."
            )
        entries.append((name, split, captions))
    for rows, problem in (
        (without_image, "no image, which are passed over"),
        (without_caption, "no caption"),
    ):
        if rows:
            logger.warning("Rows with %s: %d, from %s.", problem, len(rows), table.locate(rows[0]))

    # A split may be given in only one of an image's rows.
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
            f"{table.locate(row)} has the split {text!r:.60}. Use train, val or test; or name "
            "another --split-column, or `none`."
        )
    return canonical_split(text)
