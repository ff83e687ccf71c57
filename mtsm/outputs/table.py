"""Captions as a CSV file, in which no text is evaluated as a formula and no earlier row is lost."""

import collections
import csv
import io
import itertools
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

from mtsm.datasets.read_options import ReadOptions
from mtsm.datasets.reading import read_text
from mtsm.datasets.tables.delimited import find_separator
from mtsm.errors import DatasetError, ImageError, SettingsError
from mtsm.inference.caption import Caption, Result
from mtsm.outputs.merging import MergedFile
from mtsm.outputs.writer import JobOptions, stored_caption
from mtsm.utils.files import printable
from mtsm.utils.formulas import guarded, is_formula, unguarded
from mtsm.utils.paths import file_named

COLUMNS = ("image", "caption", "score", "error")
_OWN = (
    *COLUMNS,
    "truncated",
    "match",
    "review",
    "keywords",
)  # The others are added once a row needs them.
_NUMBER = re.compile(r"-?\d+([.,]\d+)?([eE][-+]?\d+)?")

Row = dict[str | int, Any]  # mtsm's own cells by their column's name, and a person's by number.


class CaptionTable(MergedFile):
    """The writer of `--csv`. It keeps a table's rows, columns and separator, whoever saved it."""

    def __init__(self, path: Path, options: JobOptions) -> None:
        super().__init__(path, options)
        self._before = self._by_image(_Sheet(path))

    def caption_of(self, name: str) -> Caption | None:
        rows = self._before.get(self.key(name), [])
        if not (texts := _captions(rows)):
            return None
        is_cut = rows[0].get("truncated", "").lower() == "true"
        return stored_caption(*texts, truncated=is_cut, keywords=_keywords(rows[0]) or None)

    def entry(self, name: str, written: str, result: Result) -> list[Row]:
        if isinstance(result, ImageError):
            return [{"image": guarded(written), "error": guarded(str(result))}]
        # A caption from another output has no score, and all its texts are wanted.
        is_whole = self.options.with_candidates or math.isnan(result.score)
        rows: list[Row] = []
        for text, score in result.candidates[: None if is_whole else 1]:
            rounded = "" if math.isnan(score) else round(score, 3)
            rows.append({"image": guarded(written), "caption": guarded(text), "score": rounded})
        if result.keywords:
            rows[0]["keywords"] = guarded(", ".join(result.keywords))
        if result.truncated:
            rows[0]["truncated"] = "true"
        if result.match is not None:
            rows[0] |= {"match": round(result.match, 3), "review": str(result.review).lower()}
        return rows

    def merged(self) -> str:
        found = self._by_image(sheet := _Sheet(self.path))
        for key, new in self.entries.items():
            old, before = found.get(key, []), self._before.get(key, [])
            # Not even --overwrite replaces what a person has written since the job began.
            may_replace = self.options.overwrite and _captions(old) == _captions(before)
            if _captions(old) and not (may_replace and "caption" in new[0]):
                continue
            if kept := [
                x for row in old for x in _keywords(row)
            ]:  # They may be a person's, so they only grow.
                joined = ", ".join(dict.fromkeys([*kept, *_keywords(new[0])]))
                new = [new[0] | {"keywords": guarded(joined)}, *new[1:]]
            for row, values in itertools.zip_longest(old, new):
                if row is None:
                    sheet.rows.append(values)
                    continue
                for name in _OWN:
                    row.pop(name, None)
                if values or any(row.values()):  # A spare row stays for a person's cells.
                    row |= values or {"image": new[0]["image"]}
        return sheet.text()

    def _by_image(self, sheet: "_Sheet") -> dict[str, list[Row]]:
        found = collections.defaultdict(list)
        for row in filter(lambda row: row.get("image"), sheet.rows):
            path = self.located(name := unguarded(row["image"].strip()))
            if not path.is_absolute():  # From now on, it must not depend on the working directory.
                row["image"] = guarded(self.written_name(name))
            found[self.key(path)].append(row)
        return found


class Listed(NamedTuple):
    """An image of a table. Its caption is reviewed unless it has a model's score."""

    path: Path
    caption: Caption
    is_reviewed: bool


def read_captions(path: Path) -> list[Listed]:
    """Return each image's first caption."""
    found: dict[Path, Listed] = {}
    for row in _Sheet(path, "used").rows:
        if row.get("image", "").strip() and (texts := _captions([row])):
            image = file_named(unguarded(row["image"].strip()), path.resolve().parent)
            caption = stored_caption(texts[0].strip(), keywords=_keywords(row))
            found.setdefault(image, Listed(image, caption, not row.get("score", "").strip()))
    return list(found.values())


class _Sheet:
    """A table's cells, as they are written."""

    def __init__(self, path: Path, use: str = "added to") -> None:
        try:
            text = read_text(path) if path.exists() else ""
            text = text if text.strip() else ",".join(COLUMNS)
            lines, self.separator = find_separator(text, ReadOptions())
            reader = csv.reader(
                io.StringIO("\n".join(lines)), delimiter=self.separator, strict=True
            )
            self.header, *rows = list(filter(any, reader)) or [[]]
            names = [title.strip().lower() for title in self.header]
            if not {"image", "caption"} <= set(names):
                raise DatasetError(
                    "its first line does not name the columns `image` and `caption`."
                )
        except (csv.Error, DatasetError) as error:
            raise SettingsError(f"{path} cannot be {use}, and is left alone: {error}") from None
        self.hint = (
            "" if lines[0] or text[0] == "\n" else text.partition("\n")[0] + "\r\n"
        )  # `sep=`
        width = max(map(len, [names, *rows]))
        self.header += [""] * (width - len(names))
        own = {names.index(name): name for name in _OWN if name in names}
        self.columns: list[str | int] = [own.get(index, index) for index in range(width)]
        self.rows: list[Row] = [dict(zip(self.columns, row, strict=False)) for row in rows]

    def text(self) -> str:
        """Excel reads UTF-8 only after a byte-order mark."""
        used = set().union(*self.rows)
        added = [name for name in _OWN if name in used and name not in self.columns]
        file, columns = io.StringIO(), self.columns + added
        writer = csv.writer(file, delimiter=self.separator, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow([self._cell(0, title) for title in self.header + added])
        rows = (row for row in self.rows if any(row.values()))
        writer.writerows([self._cell(name, row.get(name, "")) for name in columns] for row in rows)
        return printable(f"\ufeff{self.hint}{file.getvalue()}")

    def _cell(self, column: str | int, value: Any) -> Any:
        if not isinstance(value, str) or not value:
            return value
        if _NUMBER.fullmatch(value):  # A negative one needs no guard.
            is_ours = column in ("score", "match") and self.separator == ","
            return float(value.replace(",", ".")) if is_ours else value
        return f"'{value}" if is_formula(value) else value  # A spreadsheet may drop the guard.


def _keywords(row: Row) -> list[str]:
    return [x for x in map(str.strip, re.split("[,;]", unguarded(row.get("keywords", "")))) if x]


def _captions(rows: list[Row]) -> list[str]:
    return [unguarded(row["caption"]) for row in rows if row.get("caption", "").strip()]
