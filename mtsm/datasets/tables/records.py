"""Turn a table's rows into one record per image."""

import logging
import re
import unicodedata

from mtsm.datasets.dataset import Record
from mtsm.datasets.formats.unusable_captions import is_flag_name, is_flagged, warn_of_flagged
from mtsm.datasets.read_options import ReadOptions
from mtsm.datasets.splits.assignment import canonical_split
from mtsm.datasets.tables.cells import captions_in, is_broken_list, lists_in, names_in, value_in
from mtsm.datasets.tables.columns import Columns, choose_columns, column_title, has_image_column
from mtsm.datasets.tables.language import has_lists_of_words
from mtsm.datasets.tables.own_rows import author_reader
from mtsm.datasets.tables.stray_separators import repair_rows
from mtsm.datasets.tables.table import (
    ID_NAMES,
    SAMPLE_ROWS,
    Row,
    Table,
    best_named,
    header_score,
    is_image_name,
)
from mtsm.errors import DatasetError
from mtsm.images.stored_caption import Reviewed
from mtsm.utils.formulas import unguarded

_FRACTION = re.compile(r"\d+\.\d+")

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
    return _records(table, columns, _lists_are_words(table, columns, options)), titles


def _lists_are_words(table: Table, columns: Columns, options: ReadOptions) -> bool:
    if options.list_items:
        return options.list_items == "words"
    cells = [row.cell(column) for row in table.rows[:SAMPLE_ROWS] for column in columns.captions]
    if are_words := has_lists_of_words(cells):
        logger.warning(
            "In %s, each list is read as the words of one caption: %.80s. If every item is a "
            "caption, give --list-items captions.",
            *(table.source, next(filter(lists_in, cells))),
        )
    return are_words


def _records(table: Table, columns: Columns, lists_are_words: bool) -> list[Record]:
    entries: list[tuple[str, str | None, list[str]]] = []
    splits: dict[str, str] = {}
    groups: dict[str, str] = {}
    aliases: dict[str, str] = {}
    without_image, without_caption, heading = [], [], Row(0, table.header or []).cell(columns.image)
    flags = [(name, column) for column, name in enumerate(table.header or ()) if is_flag_name(name)]
    restore = str if table.unit == "entry" else unguarded  # JSON never meets a spreadsheet.
    flagged, broken, with_several = [], [], []
    ids, id_column = dict[str, str](), _id_column(table, columns)
    unreviewed: dict[str, list[str]] = {}
    verbatim: set[str] = set()
    author_of = author_reader(table.header or (), [row.cells for row in table.rows])
    for row in table.rows:
        cell, stored = row.shown(columns.image), row.cell(columns.image)
        cell = stored if _FRACTION.fullmatch(stored) and stored not in cell else cell  # Rounded.
        name, *more = names_in(restore(cell)) or [""]
        if more and table.is_chat:
            with_several.append(row)
            continue
        if name and name == heading:  # The second row of a merged two-row header.
            continue
        if is_flagged((flag, row.cell(column)) for flag, column in flags):
            flagged.append(table.locate(row))
            continue
        cells = [restore(row.shown(column)) for column in columns.captions]
        cells = list(map(value_in, cells)) if len(cells) > 1 else cells
        captions = [text for cell in cells for text in captions_in(cell, lists_are_words)]
        if (author := author_of(row.cells, cells[0])).digest:  # mtsm or its review page wrote it.
            captions = [text for text in cells if text]
            verbatim.update(captions)
            if author.is_about(cells[0]) and author.reviewed is not Reviewed.YES:
                unreviewed.setdefault(name, []).append(cells[0])
        elif any(map(is_broken_list, cells)):
            broken.append(row)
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
        if listed_id := row.cell(id_column):
            ids[name] = listed_id if ids.get(name, listed_id) == listed_id else ""  # It is a row's.
        if cell != stored:
            aliases[name] = stored
        for one in (name, *more) if more else ():  # They share a caption, and so a split.
            groups.setdefault(one, group or name)
        entries += [(one, split, captions) for one in (name, *more)]
    warn_of_flagged(flagged)
    for rows, problem in (
        (with_several, "several images, which are passed over"),
        (broken, "a list that is cut short or malformed, which is read as one caption"),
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
        Record(
            *(name, name, split, tuple(captions), groups.get(name)),
            alias=aliases.get(name),
            listed_id=ids.get(name),
            unreviewed=tuple(unreviewed.get(name, ())),
            verbatim=tuple(text for text in captions if text in verbatim),
        )
        for (name, split), captions in merged.items()
    ]


def _id_column(table: Table, columns: Columns) -> int | None:
    names = {name: i for i, name in enumerate(table.header or ()) if i != columns.image}
    return next((names[name] for name in best_named(names, ID_NAMES)), None)


def _split(table: Table, row: Row, column: int | None) -> str | None:
    text = value_in(row.cell(column))
    if text and not canonical_split(text):
        raise DatasetError(
            f"{table.locate(row)} has the split {text!r:.60}. Use train, val or test; or name "
            "another --split-column, or `none`."
        )
    return canonical_split(text)
