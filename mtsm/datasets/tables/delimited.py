"""CSV, TSV and other delimited text."""

import csv
import itertools
import logging
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from mtsm.datasets.read_options import ReadOptions
from mtsm.datasets.tables.table import (
    SAMPLE_ROWS,
    SUFFIX_PATTERN,
    TAGS_PATTERN,
    Row,
    Table,
    find_header,
    header_score,
    is_image_name,
    with_header,
)
from mtsm.errors import DatasetError

_SEPARATORS = "\t|;, "  # On a tie, the one that is rarer in sentences wins.
_MAX_LINES = 100  # That one quoted row may span.
_MAX_COLUMNS = 16_384  # Excel's limit.
_EXCEL_SEP_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_NAME_THEN_TEXT = re.compile(
    rf"(.+?{SUFFIX_PATTERN}(?:{TAGS_PATTERN})?)(?:(?: #\d+)?(?::| [-–:])?\s|(?<=\d):)(.*)"
)

logger = logging.getLogger(__name__)


def find_separator(text: str, options: ReadOptions) -> tuple[list[str], str]:
    """Return the lines, and the separator that best splits them into an image and other cells."""
    lines, separator, given = text.split("\n"), options.separator, options.column_names
    if hint := _EXCEL_SEP_HINT.fullmatch(lines[0]):
        lines[0], separator = "", separator or hint[1]

    if options.separator is None and all(line.endswith(";") for line in lines if line.strip()):
        lines = [line.rstrip(";") for line in lines]  # Excel re-saved it with `;` as the separator.

    def fit(candidate: str) -> tuple[int, int, int]:
        rows = list(itertools.islice(_rows(lines, candidate), SAMPLE_ROWS))
        header, _ = find_header(rows, given)
        split = [row.cells for row in rows if len(row.cells) > 1]
        return (
            0 if header is None else header_score(rows[header].cells, given),
            sum(any(map(is_image_name, cells)) for cells in split),
            len(split),
        )

    def files_named(candidate: str) -> int:
        rows = (line.partition(candidate) for line in lines[:SAMPLE_ROWS])
        return sum(options.names_a_file(first) for first, _, rest in rows if rest)

    best = separator or max(_SEPARATORS, key=fit)
    if not separator and not any(fit(best)[:2]) and any(map(files_named, _SEPARATORS)):
        best = max(_SEPARATORS, key=files_named)  # Stems have no suffix to be known by.
    return lines, best


def read(text: str, path: Path, options: ReadOptions) -> Table:
    """Return the table."""
    (lines, separator), given = find_separator(text, options), options.column_names
    rows = list(_rows(lines, separator))
    if separator == " ":
        rows, full_separator = [_after_stem(row, options) for row in rows], None
    else:
        full_separator = f"{separator} " if _is_spaced(lines, separator) else separator
    table = with_header(str(path), "line", rows, given, full_separator)
    if too_wide := next((row for row in table.rows if len(row.cells) > _MAX_COLUMNS), None):
        raise DatasetError(f"{table.locate(too_wide)} has more than {_MAX_COLUMNS:,} columns.")
    unclosed = [row for row in table.rows if _has_open_quote(row, lines[row.number - 1], separator)]
    if unclosed:
        logger.warning(
            "Rows with a quote that is never closed, which is kept as text: %d, from %s.",
            *(len(unclosed), table.locate(unclosed[0])),
        )
    if doubtful := [row for row in table.rows if _may_hold_rows(row, separator)]:
        logger.warning(
            "Quoted cells whose lines look like rows: %d, from %s. If they are, close the quote.",
            *(len(doubtful), table.locate(doubtful[0])),
        )
    return table


def _after_stem(row: Row, options: ReadOptions) -> Row:
    """Cut a line that is still whole at its first space, if an image's stem comes before that."""
    stem, _, text = row.cells[0].strip().partition(" ")
    is_whole = len(row.cells) == 1 and text
    return Row(row.number, [stem, text]) if is_whole and options.names_a_file(stem) else row


def _may_hold_rows(row: Row, separator: str) -> bool:
    """Without image names, only its shape tells a row from a line of a caption."""
    lines = [line for cell in row.cells if "\n" in cell for line in cell.split("\n")[1:] if line]
    start = rf"[\w.-]+{re.escape(separator)}\S"
    is_suspect = lines and all(re.match(start, line, re.ASCII) for line in lines)
    return bool(is_suspect) and not any(map(is_image_name, row.cells))


def _has_open_quote(row: Row, line: str, separator: str) -> bool:
    is_opened = line.count('"') % 2 and any(cell.lstrip()[:1] == '"' for cell in row.cells)
    return bool(is_opened) and separator.join(row.cells) == line


def _is_spaced(lines: list[str], separator: str) -> bool:
    """Say whether a space follows the separator: `a.jpg, "A dog"`, not `a.jpg,He said, "Sit"`."""
    tails = [line.partition(separator)[2] for line in lines[:SAMPLE_ROWS] if separator in line]
    return 2 * sum(tail.startswith(" ") for tail in tails) > len(tails)


def _rows(lines: list[str], separator: str) -> Iterator[Row]:
    if separator == " ":
        for number, line in enumerate(lines, 1):
            quoted = line.startswith('"') and _parse([line], " ", True)  # R's write.table.
            match = _NAME_THEN_TEXT.fullmatch(line)
            if line.strip():
                yield Row(
                    number, quoted[0] if quoted else list(match.groups() if match else [line])
                )
        return

    is_spaced = _is_spaced(lines, separator)
    blank, index = re.compile(rf'[\s":{re.escape(separator)}-]*'), 0
    while index < len(lines):
        cells, count = lines[index].split(separator), 1
        if '"' in lines[index]:
            cells, count = _unquote(lines, index, separator, is_spaced) or (cells, 1)
        if count > 1 or not blank.fullmatch(lines[index]):
            yield Row(index + 1, cells)
        index += count


def _unquote(
    lines: list[str], start: int, separator: str, is_spaced: bool
) -> tuple[list[str], int] | None:
    """Return a row's cells and its number of lines, or None if the quotes are caption text."""
    window = range(start, min(start + _MAX_LINES, len(lines)))
    line, escaped = lines[start].strip(" "), re.escape(separator)
    # The fallback accepts R's escaped quotes, and spaces after a closing quote.
    tidied = re.sub(f'" +(?={escaped})', '"', re.sub(rf'\\"(?!{escaped}|$)', '""', line))
    parsed = _parse((lines[index] for index in window), separator, is_spaced)
    parsed = parsed or _parse([tidied], separator, is_spaced)
    if not parsed:
        is_all_quoted = line[0] == line[-1] == '"' and f'"{separator}"' in line
        return (line[1:-1].split(f'"{separator}"'), 1) if is_all_quoted else None
    cells, count = parsed
    # A quote that is never closed must not swallow the rows up to the next one.
    spanned = lines[start : start + count]
    return None if count > 1 and _are_rows(spanned, cells, separator, is_spaced) else parsed


def _are_rows(lines: list[str], cells: list[str], separator: str, is_spaced: bool) -> bool:
    """Say whether the lines that would make up one row's `cells` are rows themselves."""
    boundary = re.escape(separator) + ("" if is_spaced else "(?! )")  # Prose has a space after it.
    lines = [line for line in lines if line.strip()]

    def names_an_image(line: str, column: int) -> bool:
        cell = Row(0, line.split(separator)).cell(column)
        is_cell = re.search(boundary, line) or (separator in line and " " not in cell)
        return bool(is_cell) and is_image_name(cell)

    images = [column for column, cell in enumerate(cells) if is_image_name(cell)]
    return any(sum(names_an_image(line, column) for line in lines) > 1 for column in images)


def _parse(lines: Iterable[str], separator: str, is_spaced: bool) -> tuple[list[str], int] | None:
    source = (line.rstrip(" ") + "\n" for line in lines)
    reader = csv.reader(source, delimiter=separator, skipinitialspace=is_spaced, strict=True)
    try:
        return next(reader), reader.line_num
    except csv.Error:
        return None
