"""Captions that contain an unquoted separator, as in a CSV file written without a CSV library."""

import logging

from mtsm.datasets.tables.table import Row, Table, is_caption_name, is_image_name
from mtsm.errors import DatasetError

logger = logging.getLogger(__name__)


def repair_rows(table: Table, allow_unnamed: bool) -> Table:
    """Rejoin the captions of rows that have too many cells, or raise if that is ambiguous.

    With `allow_unnamed`, the header's trailing empty cells count as columns.
    """
    if table.separator is None or not table.rows:
        return table
    separator, is_spaced = table.separator[0], len(table.separator) > 1
    lengths = [len(_trim_trailing(row.cells)) for row in table.rows]
    if table.header is not None:
        width = len(table.header if allow_unnamed else _trim_trailing(table.header))
    elif is_spaced:
        width = max(2, min(lengths)) if separator == "," else max(lengths)
    else:
        width = max(len(_rejoin(row, separator)) for row in table.rows)
    last = table.header[width - 1].strip().lower() if table.header else ""
    ends_in_one_caption = is_caption_name(last) and not last.endswith("s")

    def repair(row: Row, length: int) -> Row:
        cells = row.cells
        if not is_spaced:
            cells = _rejoin(row, separator)
        elif ends_in_one_caption:
            cells = [*cells[: width - 1], separator.join(cells[width - 1 : length])]
        if len(cells) > width or (table.header and len(cells) < width):
            raise DatasetError(
                f"{table.locate(row)} has {length} cells, and not {width}. Put a caption that "
                f"holds {separator!r} in double quotes, name every column in a header, or give "
                "the --separator."
            )
        return Row(row.number, cells)

    pairs = list(zip(table.rows, lengths, strict=True))
    fitting = [row for row, length in pairs if length <= width and not is_spaced]
    suspect = [r for r in fitting if len(_rejoin(r, separator)) < len(_trim_trailing(r.cells))]
    if suspect:
        logger.warning(
            "Rows where %r and a space part two cells: %d, from %s. If they are one sentence, put "
            "it in double quotes.",
            *(separator, len(suspect), table.locate(suspect[0])),
        )
    return table._replace(rows=[repair(row, n) if n > width else row for row, n in pairs])


def _rejoin(row: Row, separator: str) -> list[str]:
    """Rejoin cells where a space follows the separator, which marks it as punctuation."""
    groups: list[list[str]] = []
    for cell in _trim_trailing(row.cells):
        is_prose = cell.startswith(" ") and not cell.isspace()
        if groups and is_prose and not is_image_name(groups[-1][-1]):
            groups[-1].append(cell)
        else:
            groups.append([cell])
    return list(map(separator.join, groups))


def _trim_trailing(cells: list[str]) -> list[str]:
    return cells[: next((n for n in range(len(cells), 0, -1) if cells[n - 1].strip()), 0)]
