"""Excel's xlsx workbooks."""

import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mtsm.datasets.read_options import ReadOptions
from mtsm.datasets.reading import int_if_integral, read_bytes, require_size
from mtsm.datasets.tables.number_formats import shown
from mtsm.datasets.tables.table import Row, Table, is_caption_name, with_header
from mtsm.errors import DatasetError

_MAX_ROWS = 2**20  # Excel's limit.
_MERGED = re.compile(rb'mergeCell ref="([A-Z]{1,3})(\d{1,7}):([A-Z]{1,3})(\d{1,7})"')


def read(path: Path, options: ReadOptions) -> dict[str, Table]:
    """Return the table of each visible sheet, or of the one that is asked for."""
    data = io.BytesIO(read_bytes(path))
    try:
        with zipfile.ZipFile(data) as archive:
            require_size(path, sum(member.file_size for member in archive.infolist()))
        with warnings.catch_warnings(action="ignore"):  # About styles and extensions.
            sheets = _read_sheets(data, path, options.sheet)
    except DatasetError:
        raise
    except Exception as error:  # openpyxl passes on whatever zipfile and its XML parser raise.
        raise DatasetError(
            f"{path} cannot be read as a workbook ({error!s:.200}). Save it again as xlsx "
            "without a password, or as CSV."
        ) from None
    return {
        name: with_header(f"{path}, sheet {name!r}", "row", rows, options.column_names)
        for name, rows in sheets.items()
    }


def _read_sheets(data: io.BytesIO, path: Path, wanted: str | None) -> dict[str, list[Row]]:
    from openpyxl.reader.excel import ExcelReader

    reader = ExcelReader(data, read_only=True, data_only=True, keep_links=False)
    reader.read()
    book, files = reader.wb, {sheet.name: x.target for sheet, x in reader.parser.find_sheets()}
    sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    if wanted is not None:
        sheets = [sheet for sheet in book.worksheets if sheet.title.casefold() == wanted.casefold()]
        if not sheets:
            names = ", ".join(map(repr, book.sheetnames))
            raise DatasetError(f"{path} has no sheet {wanted!r}. Give --sheet one of {names}.")
    return {x.title: list(_rows(x, reader.archive.read(files[x.title]))) for x in sheets}


def _rows(sheet: Any, xml: bytes) -> Iterator[Row]:
    """Yield the rows, with a cell that is merged downwards repeated in each."""
    from openpyxl.utils import column_index_from_string

    # openpyxl's streaming mode omits merged ranges, and its normal mode creates an object for
    # every cell in them, so they are read from the XML.
    merged: dict[int, dict[int, tuple[int, int]]] = {}
    for left, top, right, bottom in _MERGED.findall(xml):
        first, last = (column_index_from_string(side.decode()) for side in (left, right))
        merged.setdefault(int(top), {})[first - 1] = last, int(bottom)

    sheet.reset_dimensions()  # Some programs write a wrong size.
    carried: dict[int, tuple[int, str, str | None]] = {}
    for number, row in enumerate(itertools.islice(sheet.rows, _MAX_ROWS), 1):
        # Formatting can reach column 16,384 in every row.
        width = next((n for n in range(len(row), 0, -1) if row[n - 1].value is not None), 0)
        cells = [_text(cell.value) for cell in row[:width]]
        formatted = dict(enumerate(map(_formatted, row[:width])))
        for column, (end, bottom) in merged.get(number, {}).items():
            if column < len(cells):
                carried[column] = bottom, cells[column], formatted[column]
                if column and is_caption_name(cells[column]):  # One heading over several columns.
                    cells[column:end] = [cells[column]] * (end - column)
        if any(map(str.strip, cells)):
            for column, (bottom, text, as_shown) in carried.items():
                if number <= bottom:
                    cells += [""] * (column + 1 - len(cells))
                    cells[column], formatted[column] = text, as_shown
            yield Row(number, cells, {column: text for column, text in formatted.items() if text})


def _formatted(cell: Any) -> str | None:
    is_plain = cell.value is None or (cell.data_type == "s" and cell.number_format == "General")
    return None if is_plain else _text(shown(cell.value, cell.number_format)).strip()


def _text(value: Any) -> str:
    text = "" if value is None else str(int_if_integral(value))
    # Excel writes a carriage return in a cell as this.
    return re.sub(r"(_x000D_|\r)\n?", "\n", text)
