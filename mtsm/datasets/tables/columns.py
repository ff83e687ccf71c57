"""Which of a table's columns hold the images, the captions, the splits and the groups."""

import logging
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from mtsm.datasets.read_options import NO_COLUMN, ReadOptions
from mtsm.datasets.splits.assignment import canonical_split
from mtsm.datasets.tables.cells import value_in
from mtsm.datasets.tables.language import is_code, is_machine_text, is_mostly, is_sentence
from mtsm.datasets.tables.table import (
    ANSWER_NAMES,
    CAPTION_NAMES,
    IMAGE_NAMES,
    LANGUAGE_NAMES,
    QUESTION_NAMES,
    SAMPLE_ROWS,
    Row,
    Table,
    best_named,
    is_image_name,
    normalize_name,
)
from mtsm.errors import DatasetError

_SPLIT_NAMES = ("(data|dataset)?split|partition",)
_FILES_TRIED = 30
_GROUP_NAMES = ("group(id)?", "productid|itemid|sku", "product")

logger = logging.getLogger(__name__)


class NoCaptionsError(DatasetError):
    """A table has images but no captions, as a competition's test set does."""


class Columns(NamedTuple):
    """The 0-based column index for each role."""

    image: int
    captions: list[int]
    split: int | None
    group: int | None


def has_image_column(table: Table, options: ReadOptions) -> bool:
    """Say whether the table has an image column at all, before its rows are validated."""
    return options.image_column is not None or _Finder(table, options).image() is not None


def choose_columns(table: Table, options: ReadOptions) -> Columns | None:
    """Choose by the options, then the header, then the contents. None if no column has images."""
    finder = _Finder(table, options)
    image = finder.given(options.image_column, "--image-column")
    captions = [finder.given(column, "--caption-column") for column in options.caption_columns]
    split = finder.given(options.split_column, "--split-column")
    group = finder.given(options.group_column, "--group-column")
    if image is None and (image := finder.image()) is None:
        return None
    chosen = [column for column in captions if column is not None] or finder.named_captions()
    if options.split_column is None:
        split = finder.split()
    if options.group_column is None:
        # With no named caption column, "product" may hold the captions instead.
        group = finder.group(_GROUP_NAMES if chosen else _GROUP_NAMES[:-1])
    if chosen and not options.caption_columns:
        finder.warn_of_unused(chosen)
    chosen = chosen or finder.guess_captions()
    finder.warn_of_no_language(chosen)
    finder.warn_of_languages()
    return Columns(image, chosen, split, group)


def column_title(table: Table, column: int) -> str:
    """Return the column's name or number, for messages."""
    name = Row(0, table.header or []).cell(column)
    return f"{name!r:.60}" if name else f"column {column + 1}"


class _Finder:
    """Assigns columns to roles, each column at most once."""

    def __init__(self, table: Table, options: ReadOptions) -> None:
        self.table, self.names_a_file = table, options.names_a_file
        self.width = max([len(table.header or ()), *(len(row.cells) for row in table.rows)])
        self.values: list[list[str]] = [[] for _ in range(self.width)]
        for row in table.rows:  # All rows, since a column may be mostly empty.
            for values, cell in zip(self.values, row.cells, strict=False):
                if len(values) < SAMPLE_ROWS and (value := value_in(cell.strip())):
                    values.append(value)
        self.names = [normalize_name(name) for name in table.header or ()]
        self.free = dict.fromkeys(range(self.width))  # The columns without a role yet.

    def given(self, column: str | int | None, option: str) -> int | None:
        if column is None or column == NO_COLUMN:
            return None
        text, header = str(column).strip(), self.table.header or ()
        matches = [index for index, name in enumerate(header) if name.strip() == text]
        matches = matches or [
            i for i, name in enumerate(self.names) if name and name == normalize_name(text)
        ]
        matches = matches or self._nested(text, IMAGE_NAMES if "image" in option else CAPTION_NAMES)
        if not matches and text.isdecimal() and 1 <= int(text) <= self.width:
            matches = [int(text) - 1]
        if not matches:
            raise DatasetError(
                f"{self.table.source} has no column {text!r}. Give {option} a name or a number "
                f"from 1: it has {self._titles(range(self.width))}."
            )
        return self._take_one(matches, "go by that name", f"{option} and its number")

    def image(self) -> int | None:
        """Take the column that looks like the images', unless another's files are really there."""
        matches = self._like_images(list(self.free))
        if len(matches) != 1 or not self._names_files(matches[0]):
            # Any small numbers would match files such as `1.jpg`.
            likely = [i for i in self.free if i in matches or not (matches and self._is_numeric(i))]
            found = list(filter(self._names_files, likely))
            others = [i for i in self.free if i not in found]
            if found and (matches or self._mostly(is_sentence, others)):
                matches = (
                    [i for i in matches if i in found] or self._like_images(found) or found[:1]
                )
        return self._take_one(matches, "could name the image", "--image-column")

    def _names_files(self, column: int) -> bool:
        return is_mostly(self.names_a_file, self.values[column][:_FILES_TRIED])

    def _like_images(self, among: list[int]) -> list[int]:
        matches = self._mostly(is_image_name, among)
        local = [index for index in matches if "://" not in self.values[index][0]]
        if len(local) == 1:
            matches = local
        elif local:
            # Of `filename` and `filepath`, prefer the one with more distinct values.
            named = self._named(["|".join(IMAGE_NAMES)], local)
            max_distinct = max((len(set(self.values[index])) for index in named), default=0)
            matches = self._named(
                IMAGE_NAMES, [i for i in named if len(set(self.values[i])) == max_distinct]
            )
            matches = matches or local
        else:
            generic_names = ["id|name"] if self._named(CAPTION_NAMES[:1], self.free) else []
            matches = (
                self._named(IMAGE_NAMES, among) or matches or self._named(generic_names, among)
            )
        return matches

    def named_captions(self) -> list[int]:
        texts = [i for i in self.free if self.values[i] and not self._is_numeric(i)]
        sentences = self._mostly(is_sentence, texts)
        is_dialogue = self._named(QUESTION_NAMES, texts) and self._named(ANSWER_NAMES, sentences)
        answers = ANSWER_NAMES if is_dialogue else ()
        tiers = *CAPTION_NAMES[:-1], *answers, CAPTION_NAMES[-1]
        language = [i for i in texts if not self._lacks_language(i)]
        # A caption may be a code or a number, as on a sign, if its column says so plainly.
        matches = self._named(CAPTION_NAMES[:1], texts)
        # A column that hardly varies says something about the captions, whatever it is called.
        matches = matches or self._named(tiers[:-1], filter(self._varies, language))
        matches = matches or self._named(tiers, language)
        if not matches and not self._mostly(is_sentence, language):
            plain = [CAPTION_NAMES[0], "text"]
            matches = self._named(plain, texts) or self._named(plain, self.free)
        if len({self.names[index].rstrip("0123456789") for index in matches}) > 1:
            raise self._ambiguous(matches, "could hold the captions", "--caption-column")
        # Ordered by the number in the name, not by position.
        return self._take(sorted(matches, key=lambda i: (len(self.names[i]), self.names[i])))

    def split(self) -> int | None:
        matches = self._named(_SPLIT_NAMES, self.free) or self._mostly(canonical_split, self.free)
        return self._take_one(matches, "could give the split", "--split-column")

    def group(self, names: Sequence[str]) -> int | None:
        return self._take_one(self._named(names, self.free), "could group images", "--group-column")

    def guess_captions(self) -> list[int]:
        texts = [index for index in self.free if self.values[index] and not self._is_numeric(index)]
        machine = self._mostly(is_machine_text, texts)
        sentences = self._mostly(is_sentence, [i for i in texts if i not in machine])
        if texts == machine:
            cause = f" There are ids or addresses in {self._titles(machine)}." if machine else ""
            raise NoCaptionsError(
                f"{self.table.source} has no column of captions: it has "
                f"{self._titles(range(self.width))}.{cause} Name one with --caption-column, or "
                "give the --separator."
            )
        stems = {name.rstrip("0123456789") for i, name in enumerate(self.names) if i in sentences}
        if len(stems) > 1 or (not sentences and len(texts) > 1):
            raise self._ambiguous(sentences or texts, "could hold the captions", "--caption-column")
        if len(texts) > 1 or not sentences:
            logger.warning(
                "%s does not say where its captions are. They are read from %s. To change that, "
                "give --caption-column, and --group-column for a column of groups.",
                *(self.table.source, self._titles(sentences or texts)),
            )
        return self._take(sentences or texts)

    def warn_of_unused(self, chosen: list[int]) -> None:
        """Warn of other sentences. Beside a plain `caption`, only of those named like captions."""
        names, is_plain = dict(enumerate(self.names)), self._named(CAPTION_NAMES[:1], chosen)
        rivals = [
            index
            for index in self.free
            if not is_plain or re.search("caption|description|answer|^$", names.get(index, ""))
        ]
        if unused := self._mostly(lambda text: " " in text and not is_code(text), rivals):
            logger.warning(
                "In %s, the captions are in %s, and no captions are read from %s. To change that, "
                "give each --caption-column.",
                *(self.table.source, self._titles(chosen), self._titles(unused)),
            )

    def warn_of_languages(self) -> None:
        for column in self._named([LANGUAGE_NAMES], self.free):
            if len(languages := set(self.values[column])) > 1:
                logger.warning(
                    "%s has rows in the languages %.80s, and all are read. For one, keep its rows.",
                    *(self.table.source, ", ".join(sorted(languages))),
                )

    def warn_of_no_language(self, columns: list[int]) -> None:
        for column in filter(self._lacks_language, columns):
            logger.warning(
                "In %s, the captions in %s look like ids, numbers or addresses: %.80r. If they are "
                "elsewhere, give --caption-column.",
                *(self.table.source, self._titles([column]), self.values[column][0]),
            )

    def _nested(self, key: str, tiers: Sequence[str]) -> list[int]:
        """Return the columns under a key of nested objects, or those that name the role best."""
        paths = [name.split(".") for name in self.table.header or ()]
        under = [index for index, path in enumerate(paths) if key in path]
        best = best_named((paths[index][-1] for index in under), tiers)
        return [index for index in under if not best or paths[index][-1] in best]

    def _varies(self, column: int) -> bool:
        values = self.values[column]
        return len(set(values)) > max(len(values) / 10, len(values) > 1)

    def _lacks_language(self, column: int) -> bool:
        return is_mostly(lambda text: is_machine_text(text) or is_code(text), self.values[column])

    def _named(self, tiers: Sequence[str], among: Iterable[int]) -> list[int]:
        named = [index for index in among if index < len(self.names)]
        matches = ([i for i in named if re.fullmatch(tier, self.names[i])] for tier in tiers)
        return next(filter(None, matches), [])

    def _mostly(self, test: Callable[[str], object], among: Iterable[int]) -> list[int]:
        return [index for index in among if is_mostly(test, self.values[index])]

    def _is_numeric(self, column: int) -> bool:
        values = self.values[column]
        return bool(values) and not any(character.isalpha() for v in values for character in v)

    def _take(self, columns: list[int]) -> list[int]:
        for column in columns:
            self.free.pop(column, None)
        return columns

    def _take_one(self, columns: list[int], ambiguity: str, option: str) -> int | None:
        if len(columns) > 1:
            raise self._ambiguous(columns, ambiguity, option)
        return next(iter(self._take(columns)), None)

    def _ambiguous(self, columns: list[int], ambiguity: str, option: str) -> DatasetError:
        return DatasetError(
            f"In {self.table.source}, {self._titles(columns)} {ambiguity}. Choose with {option}."
        )

    def _titles(self, columns: Sequence[int]) -> str:
        return ", ".join(column_title(self.table, column) for column in columns[:20])
