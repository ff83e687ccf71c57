"""Captions as a CSV file, in which no text is evaluated as a formula and no earlier row is lost."""

import collections
import dataclasses
import itertools
import math
import re
from pathlib import Path

from mtsm.datasets.read_options import ReadOptions
from mtsm.datasets.tables.own_rows import is_approval
from mtsm.errors import DatasetError, ImageError, SettingsError
from mtsm.images.stored_caption import Author, StoredCaption, by_digest, most_telling
from mtsm.inference.caption import Result
from mtsm.outputs.merged_file import MergedFile
from mtsm.outputs.sheet import DETAILS, Row, Sheet
from mtsm.outputs.writer import JobOptions
from mtsm.utils.files import is_file
from mtsm.utils.formulas import guarded, unguarded
from mtsm.utils.paths import file_named

_KEYWORD = re.compile(r'\s*"([^"]*[,;][^"]*)"|([^,;\n]+)')  # Quotes keep "Rome, Italy" whole.


class CaptionTable(MergedFile):
    """The writer of `--csv`. It keeps a table's rows, columns and separator, whoever saved it."""

    holds_keywords = True

    def __init__(self, path: Path, options: JobOptions) -> None:
        super().__init__(path, options)
        self._before = self._by_image(self._sheet())

    def stored_before(self, name: str) -> StoredCaption:
        return _stored(self._before.get(self.key(name), []))

    def entry(self, name: str, written: str, result: Result, author: Author) -> list[Row]:
        if isinstance(result, ImageError):
            return [{"error": guarded(str(result))}]
        rows: list[Row] = []
        for text, score in result.candidates[: None if self.options.with_candidates else 1]:
            rounded = "" if math.isnan(score) else round(score, 3)
            record = Author.of(text, self.options.model) if rows else author
            rows.append({"caption": guarded(text), "score": rounded, "author": record})
        if result.truncated:
            rows[0]["truncated"] = "true"
        if result.match is not None:
            rows[0] |= {"match": round(result.match, 3), "review": str(result.review).lower()}
        return rows

    def merged(self) -> list[str]:
        found = self._by_image(sheet := self._sheet())
        for key, change in self.changes.items():
            rows = found.get(key, [])
            merged, takes_entry = self.replay(change, stored := _stored(rows))
            entry = change.entry if takes_entry else []
            if missing := max(len(entry), merged != stored) - len(rows):
                image = guarded(change.written)
                added: list[Row] = [{"image": image} for _ in range(missing)]
                rows, sheet.rows[len(sheet.rows) :] = rows + added, added
            if entry:
                _replace_captions(rows, entry)
            if rows:
                _set_keywords(rows, stored, merged)
            for row in rows[len(entry) :] if entry else ():  # A spare row stays for its notes.
                if not any(value for name, value in row.items() if name not in ("image", "author")):
                    row.clear()
        return [sheet.text()]

    def _sheet(self) -> Sheet:
        try:
            return Sheet(self.path)
        except DatasetError as error:
            message = f"{self.path} cannot be added to, and is left alone: {error}"
            raise SettingsError(message) from None

    def _by_image(self, sheet: Sheet) -> dict[str, list[Row]]:
        found = collections.defaultdict(list)
        for row in filter(lambda row: row.get("image"), sheet.rows):
            found[self.key(file_named(unguarded(row["image"].strip()), self.folder))].append(row)
        return found


def read_captions(path: Path, encoding: str | None = None) -> dict[Path, StoredCaption]:
    """Return the words of each image that has any."""
    try:
        sheet = Sheet(path, ReadOptions(encoding=encoding).encoding)
    except DatasetError as error:
        hint = " Or give its --encoding." if str(error).endswith("as UTF-8.") else ""
        raise SettingsError(f"{path} cannot be used: {error}{hint}") from None
    by_image = collections.defaultdict(list)
    for row in sheet.rows:
        if name := unguarded(row.get("image", "").strip()):
            by_image[file_named(name, path.resolve().parent)].append(row)
            if "reviewed" in sheet.columns:
                _refuse_original(Path(name), path)
    found = {image: _stored(rows) for image, rows in by_image.items()}
    if "keywords" not in sheet.columns:  # Deleting the column removes no keyword from a photo.
        found = {image: one.with_keywords((), None) for image, one in found.items()}
    if not (found := {k: x for k, x in found.items() if x.text or x.keywords or x.author.keywords}):
        raise DatasetError(f"{path} has no captions.")
    return found


def _refuse_original(image: Path, table: Path) -> None:
    """A review's table can have absolute paths, which in a copied folder mean the originals."""
    folder = table.resolve().parent
    if image.is_absolute() and not image.resolve().is_relative_to(folder):
        for twin in (folder.joinpath(*image.parts[x:]) for x in range(1, len(image.parts))):
            if is_file(twin) and twin.resolve() != image.resolve():
                raise SettingsError(
                    f"{table} names {image}, and its folder has {twin.relative_to(folder)} too. "
                    "Make its paths relative, or move it to the folder that you mean."
                )


def _stored(rows: list[Row]) -> StoredCaption:
    """Return what an image's rows hold. Of several captions, a person's comes first."""
    authors = [row.get("author", Author()) for row in rows]
    texts = (unguarded(row.get("caption", "")).strip() for row in rows)
    caption = most_telling(map(StoredCaption, texts, itertools.repeat(()), authors))
    cells = (_KEYWORD.findall(unguarded(row.get("keywords", ""))) for row in rows)
    words = filter(None, ("".join(parts).strip() for cell in cells for parts in cell))
    records = [author.keywords for author in authors if author.keywords is not None]
    record = frozenset().union(*records) if records else None
    return caption.with_keywords(by_digest(words).values(), record)


def _replace_captions(rows: list[Row], entry: list[Row]) -> None:
    """An approval goes with the text that it was for."""
    for row, values in itertools.zip_longest(rows, entry, fillvalue=Row()):
        if row.get("caption") != values.get("caption") and is_approval(row.get("reviewed", "")):
            del row["reviewed"]
        for name in "caption", *DETAILS:
            row.pop(name, None)
        row |= {"author": Author()} | values


def _set_keywords(rows: list[Row], stored: StoredCaption, merged: StoredCaption) -> None:
    """An image's first row has them."""
    quoted = (f'"{word}"' if re.search("[,;]", word) else word for word in merged.keywords)
    for index, row in enumerate(rows):
        if merged.keywords != stored.keywords:
            row["keywords"] = "" if index else guarded(", ".join(quoted))
        record = None if index else merged.author.keywords
        row["author"] = dataclasses.replace(row.get("author", Author()), keywords=record)
