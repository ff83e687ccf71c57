"""A CSV file's cells: which are mtsm's, and how all of them are read and written back."""

import csv
import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mtsm.datasets.read_options import ReadOptions
from mtsm.datasets.reading import read_exact_text
from mtsm.datasets.tables.delimited import find_separator
from mtsm.datasets.tables.own_rows import (
    PREFIX,
    are_log_probabilities,
    author_reader,
    is_log_probability,
)
from mtsm.errors import DatasetError
from mtsm.images.stored_caption import is_record
from mtsm.utils.files import printable
from mtsm.utils.formulas import is_formula, unguarded

Row = dict[str | int, Any]  # mtsm's cells by their column's name, and the user's by number.

_NEW_TABLE = "image,caption,score,error"  # The other columns are added once a row needs them.
_NUMBER = re.compile(r"-?\d+([.,]\d+)?([eE][-+]?\d+)?")
_TRUTH = re.compile("(?i)true|false|wahr|falsch|vrai|faux|verdadero|falso").fullmatch
# Both mtsm and the user write in these.
_SHARED = "image", "caption", "keywords", "reviewed"
# A column of one of these names is mtsm's only if mtsm could have written each of its cells.
DETAILS: dict[str, Callable[[str], object]] = {
    "score": is_log_probability,
    "error": re.compile(r"(?s).*[./\\].* .*\.").fullmatch,
    "truncated": _TRUTH,
    "match": re.compile(r"-?0([.,]\d+)?").fullmatch,
    "review": _TRUTH,
}


class Sheet:
    """A table as it is written. A row's `author` is its record, also if the file has none."""

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        text = read_exact_text(path, encoding) if path.exists() else ""
        text = text if text.strip() else _NEW_TABLE
        lines, self.separator = find_separator(text, ReadOptions())
        reader = csv.reader(io.StringIO("\n".join(lines)), delimiter=self.separator, strict=True)
        try:
            self.header, *rows = list(filter(any, reader)) or [[]]
        except csv.Error as error:
            raise DatasetError(f"{error}.") from None
        self._names = names = [title.strip().lower() for title in self.header]
        if "image" not in names or not {"caption", "keywords"} & set(names):
            raise DatasetError("its first line does not name the columns `image` and `caption`.")
        has_hint = not lines[0] and text[0] != "\n"  # Excel's `sep=`.
        self._hint = text.partition("\n")[0] + "\r\n" if has_hint else ""
        width = max(map(len, [names, *rows]))
        self.header += [""] * (width - len(names))
        own = self._own_columns(rows)
        self.columns: list[str | int] = [own.get(index, index) for index in range(width)]
        self.rows: list[Row] = [dict(zip(self.columns, row, strict=False)) for row in rows]
        author_of = author_reader(names, rows)
        for row, cells in zip(self.rows, rows, strict=True):
            row["author"] = author_of(cells, unguarded(row.get("caption", "")))

    def text(self) -> str:
        """Excel reads UTF-8 only after a byte-order mark."""
        rows = [row | {"author": str(row.get("author", ""))} for row in self.rows]
        rows = [row for row in rows if any(row.values())]
        used = {name for row in rows for name, value in row.items() if value != ""}
        order = "caption", "author", *DETAILS, "keywords"
        added = [name for name in order if name in used | {"author"} and name not in self.columns]
        file, columns = io.StringIO(), self.columns + added
        writer = csv.writer(file, delimiter=self.separator, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(self.header + [PREFIX + x if x in self._names else x for x in added])
        writer.writerows([self._cell(name, row.get(name, "")) for name in columns] for row in rows)
        return printable(f"\ufeff{self._hint}{file.getvalue()}")

    def _own_columns(self, rows: list[list[str]]) -> dict[int, str]:
        """mtsm adds its columns at the end, from `author` or, in format 1, from `score`."""
        names = self._names

        def cells(name: str) -> list[str]:
            index = names.index(name)
            return [row[index].strip() for row in rows if index < len(row) and row[index].strip()]

        own = {names.index(name): name for name in _SHARED if name in names}
        prefixed = (name for name in ("author", *DETAILS) if PREFIX + name in names)
        own |= {names.index(PREFIX + name): name for name in prefixed}
        if (
            "author" in names
            and "author" not in own.values()
            and all(map(is_record, cells("author")))
        ):
            own[names.index("author")] = "author"
        starts = [index for index, name in own.items() if name == "author"]
        is_new_table = ",".join(names).startswith(_NEW_TABLE)
        if is_new_table or ("score" in names and are_log_probabilities(cells("score"))):
            starts.append(names.index("score"))
        for name, could_be_own in DETAILS.items():
            is_after = name in names[min(starts, default=len(names)) :] and names.count(name) == 1
            if is_after and name not in own.values() and all(map(could_be_own, cells(name))):
                own[names.index(name)] = name
        return own

    def _cell(self, column: str | int, value: Any) -> Any:
        if isinstance(column, int) or not isinstance(value, str) or not value:
            return value
        if _NUMBER.fullmatch(value):  # A negative one needs no guard.
            is_detail = column in DETAILS and self.separator == ","
            return float(value.replace(",", ".")) if is_detail else value
        return f"'{value}" if is_formula(value) else value  # A spreadsheet may drop the guard.
