"""Captions that hold the separator without quotes, as in a CSV file that a loop has written."""

import re

from mtsm.datasets.tables.table import CAPTION_NAMES, Row, Table, plain_name
from mtsm.errors import DatasetError


def mend_rows(table: Table, allow_unnamed: bool) -> Table:
    """Rejoin the sentences of rows that have too many cells, or raise if that takes a guess.

    With `allow_unnamed`, the header's empty last cells count as columns.
    """
    if table.separator is None or not table.rows:
        return table
    separator, is_spaced = table.separator[0], len(table.separator) > 1
    lengths = [len(_filled(row.cells)) for row in table.rows]
    if table.header is not None:
        width = len(table.header if allow_unnamed else _filled(table.header))
    elif is_spaced:
        width = max(2, min(lengths)) if separator == "," else max(lengths)
    else:
        width = max(len(_rejoin(row, separator)) for row in table.rows)
    last = plain_name(table.header[width - 1]) if table.header else ""
    ends_in_one_caption = re.fullmatch("|".join(CAPTION_NAMES), last) and not last.endswith("s")

    def mend(row: Row, length: int) -> Row:
        cells = row.cells
        if not is_spaced:
            cells = _rejoin(row, separator)
        elif ends_in_one_caption:
            cells = [*cells[: width - 1], separator.join(cells[width - 1 : length])]
        if len(cells) > width or (table.header and len(cells) < width):
            raise DatasetError(
                f"{table.place(row)} has {length} cells, and not {width}. Put a caption that holds "
                f"{separator!r} in double quotes, name every column in a header, or give the "
                "--separator."
            )
        return Row(row.number, cells)

    pairs = zip(table.rows, lengths, strict=True)
    return table._replace(rows=[mend(row, n) if n > width else row for row, n in pairs])


def _rejoin(row: Row, separator: str) -> list[str]:
    """Split a row only where no space follows the separator, as one does within a sentence."""
    groups: list[list[str]] = []
    for cell in _filled(row.cells):
        if groups and cell.startswith(" ") and not cell.isspace():
            groups[-1].append(cell)
        else:
            groups.append([cell])
    return list(map(separator.join, groups))


def _filled(cells: list[str]) -> list[str]:
    return cells[: next((n for n in range(len(cells), 0, -1) if cells[n - 1].strip()), 0)]
