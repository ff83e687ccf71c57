"""Captions as a CSV file, in which no text is evaluated as a formula and no earlier row is lost."""

import csv
import io
import os
import re
import time
import unicodedata
from pathlib import Path

from mtsm.datasets.read_options import ReadOptions
from mtsm.datasets.reading import read_text
from mtsm.datasets.tables.delimited import find_separator
from mtsm.errors import DatasetError, ImageError, SettingsError
from mtsm.inference.caption import Result
from mtsm.outputs.destinations import TABLE_MARK, check_output
from mtsm.outputs.writer import JobOptions, Writer
from mtsm.utils.files import atomic_path, printable
from mtsm.utils.formulas import guarded, unguarded
from mtsm.utils.signals import uninterrupted

COLUMNS = ("image", "caption", "score", "error")
CHECK_COLUMNS = ("match", "review")

_SAVE_SECONDS = 30  # The most that a killed job loses.
_NUMBER = re.compile(r"-?\d+([.,]\d+)?([eE][-+]?\d+)?")

Row = list[str | float]


class CaptionTable(Writer):
    """The rows that a file had, as a spreadsheet may have saved them again, and this job's."""

    def __init__(self, path: Path, options: JobOptions) -> None:
        super().__init__(path, options)
        check_output(path, b"" if options.skip_existing else TABLE_MARK)
        self._own = COLUMNS + CHECK_COLUMNS * options.check
        self._separator, self._header = ",", list(self._own)
        self._earlier: list[tuple[str, Row]] = []
        self._captioned: set[str] = set()
        self._rows: list[tuple[str, Row]] = []
        self._has_caption, self._saved_at = False, time.monotonic()
        self._read()

    def _read(self) -> None:
        """Take in the file's rows, if it has any, with the columns that a person has added."""
        if not (self.path.is_file() and self.path.stat().st_size):
            return
        try:
            self._separator, header, rows = _parse(read_text(self.path))
        except (csv.Error, DatasetError) as error:
            raise SettingsError(f"{self.path} cannot be continued: {error}") from None
        names = list(map(_column_name, header))
        width = max([len(header), *map(len, rows)])
        self._header = (
            header + [""] * (width - len(header)) + [n for n in self._own if n not in names]
        )
        image, caption, score, *_ = self._columns()
        for cells in rows:
            row: Row = [*cells, *[""] * (len(self._header) - len(cells))]
            if self._separator == "," and _NUMBER.fullmatch(text := str(row[score])):
                row[score] = float(text.replace(",", "."))
            self._earlier.append((key := _key(unguarded(str(row[image]))), row))
            if str(row[caption]).strip():
                self._captioned.add(key)

    def has_caption(self, name: str) -> bool:
        return _key(name) in self._captioned

    def add(self, name: str, result: Result) -> None:
        """Add a row for each candidate, or one for the error."""
        values: list[Row]
        if isinstance(result, ImageError):
            values = [[name, "", "", str(result)]]
        else:
            candidates = (
                result.candidates if self.options.with_candidates else result.candidates[:1]
            )
            values = [[name, text, round(score, 3), ""] for text, score in candidates]
            if result.match is not None:
                values[0] += [round(result.match, 3), str(result.review).lower()]
        for own in values:
            row: Row = [""] * len(self._header)
            for column, value in zip(self._columns(), own, strict=False):
                row[column] = _as_text(value) if isinstance(value, str) else value
            self._rows.append((_key(name), row))
        self._has_caption |= not isinstance(result, ImageError)
        if time.monotonic() > self._saved_at + _SAVE_SECONDS:
            self.finish(is_whole=False)

    def finish(self, is_whole: bool) -> None:
        if self._has_caption:
            with uninterrupted():
                self._write(keep_earlier=self.options.skip_existing or not is_whole)
            self._saved_at = time.monotonic()

    def _write(self, keep_earlier: bool) -> None:
        """Replace the file. With `keep_earlier`, only a new caption displaces an earlier row."""
        rows = self._merged() if keep_earlier else [row for _, row in self._rows]
        # Excel reads UTF-8 only after a byte-order mark.
        with (
            atomic_path(self.path) as path,
            path.open("w", encoding="utf-8-sig", newline="") as file,
        ):
            writer = csv.writer(file, delimiter=self._separator, quoting=csv.QUOTE_NONNUMERIC)
            writer.writerow(map(_as_text, self._header))
            writer.writerows(map(_kept_as_text, row) for row in rows)

    def _merged(self) -> list[Row]:
        own = self._columns()
        new: dict[str, list[Row]] = {}
        for key, row in self._rows:
            if row[own[1]] or key not in self._captioned:
                new.setdefault(key, []).append(row)
        rows, replaced = [], set(new)
        for key, row in self._earlier:
            if key not in replaced:
                rows.append(row)
            elif found := new.pop(key, None):  # In its place, and with the cells that were added.
                rows += [[x if i in own else row[i] for i, x in enumerate(one)] for one in found]
        return rows + [row for found in new.values() for row in found]

    def _columns(self) -> list[int]:
        return list(map(list(map(_column_name, self._header)).index, self._own))


def _parse(text: str) -> tuple[str, list[str], list[list[str]]]:
    """Return the separator, the header and the rows that are not blank."""
    lines, separator = find_separator(text, ReadOptions())
    header, *rows = filter(
        any, csv.reader(io.StringIO("\n".join(lines)), delimiter=separator, strict=True)
    )
    if not {"image", "caption"} <= set(map(_column_name, header)):
        raise DatasetError("its first line does not name the columns `image` and `caption`.")
    return separator, header, rows


def _column_name(title: str) -> str:
    return title.strip().lower()


def _key(name: str) -> str:
    """Return one text for every way of naming a file from this working directory."""
    return unicodedata.normalize("NFC", printable(os.path.realpath(name.replace("\0", ""))))


def _as_text(text: str) -> str:
    return printable(guarded(text))


def _kept_as_text(cell: str | float) -> str | float:
    """A spreadsheet may have saved a cell without its guard. A negative number needs none."""
    return _as_text(cell) if isinstance(cell, str) and not _NUMBER.fullmatch(cell) else cell
