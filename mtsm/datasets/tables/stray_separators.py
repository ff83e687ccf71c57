"""Captions that hold the separator without quotes, as in a CSV file that a loop has written."""

import logging

from mtsm.datasets.tables.table import Row, Table, is_caption_name, is_image_name
from mtsm.errors import DatasetError

logger = logging.getLogger(__name__)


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
    last = table.header[width - 1].strip().lower() if table.header else ""
    ends_in_one_caption = is_caption_name(last) and not last.endswith("s")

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

    pairs = list(zip(table.rows, lengths, strict=True))
    whole = [row for row, length in pairs if length <= width and not is_spaced]
    if cut := [row for row in whole if len(_rejoin(row, separator)) < len(_filled(row.cells))]:
        logger.warning(
            "Rows where %r and a space part two cells: %d, from %s. If they are one sentence, put "
            "it in double quotes.",
            *(separator, len(cut), table.place(cut[0])),
        )
    return table._replace(rows=[mend(row, n) if n > width else row for row, n in pairs])


def _rejoin(row: Row, separator: str) -> list[str]:
    """Split a row only where no space follows the separator, as one does within a sentence."""
    groups: list[list[str]] = []
    for cell in _filled(row.cells):
        is_prose = cell.startswith(" ") and not cell.isspace()
        if groups and is_prose and not is_image_name(groups[-1][-1]):
            groups[-1].append(cell)
        else:
            groups.append([cell])
    return list(map(separator.join, groups))


def _filled(cells: list[str]) -> list[str]:
    return cells[: next((n for n in range(len(cells), 0, -1) if cells[n - 1].strip()), 0)]
