"""Rows of text, and what tells a header, an image's name and a caption apart."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from mtsm.images.finding import IMAGE_SUFFIXES

SAMPLE_ROWS = 200  # Detection looks no further.

SUFFIX_PATTERN = f"(?i:{'|'.join(map(re.escape, sorted(IMAGE_SUFFIXES)))})"

# Each role's usual column names, the most specific first, after `normalize_name`.
IMAGE_NAMES = (
    "filename|imagefilename",
    "(image|img|photo|picture|pic)(name|file|path|filepath)?|file|filepath|path",
    "(image|img|photo)(id|url)|url|cocoid|images",
)
ID_NAMES = ("(image|img|photo|coco)id", "id")
# What a column about the captions is called, as `caption_model` and `CaptionWriter` are.
_ABOUT = (
    "(?!has|neg|num)(?!.*(caption|description)s?"
    "(source|model|type|lang|style|token|len|by|writer|author|editor|date|time|status|score|count))"
)
CAPTION_NAMES = (
    r"(image)?captions?\d*",
    f"{_ABOUT}.*caption.*",
    rf"(text|sentences?|desc|(image)?alt(text)?|raw|annotation)\d*|{_ABOUT}.*description.*",
    r"(comment|prompt)\d*",
)
# In a table of prompts and their answers, the answers are the captions.
QUESTION_NAMES = ("prompt|question|query|instruction",)
ANSWER_NAMES = ("response|answer|completion|output|target",)
LANGUAGE_NAMES = "(lang|language)(code|id)?|locale"

TAGS_PATTERN = r"(?:#[\w-]+)+"  # As in `dog.jpg#0` or `dog.jpg#en#0`.

_IMAGE = re.compile(
    rf"[^\n]*{SUFFIX_PATTERN}({TAGS_PATTERN}|\")?|https?://[^?\s]*{SUFFIX_PATTERN}\?\S*"
)


class Row(NamedTuple):
    """A row that is not empty, and its number in the file.

    Attributes:
        formatted: By column, what a spreadsheet shows where that is not what it stores.
    """

    number: int
    cells: list[str]
    formatted: Mapping[int, str] = {}

    def shown(self, column: int) -> str:
        """Return a cell as the person who typed it sees it."""
        return self.formatted.get(column, self.cell(column))

    def cell(self, column: int | None) -> str:
        """Return a cell stripped of whitespace, or an empty string past the end of the row."""
        return self.cells[column].strip() if column is not None and column < len(self.cells) else ""


class Table(NamedTuple):
    """The rows below the header, if there is one.

    Attributes:
        source: The file, as messages name it.
        unit: What messages call a row: "line", "row" or "entry".
        separator: Of a text file, with a space if the file has one after each.
        is_chat: Whether its captions are answers, which may be about several images at once.
    """

    source: str
    unit: str
    header: list[str] | None
    rows: list[Row]
    separator: str | None = None
    is_chat: bool = False

    def locate(self, row: Row) -> str:
        """Return where a row is, for a message."""
        return f"{self.source}, {self.unit} {row.number}"


def is_image_name(cell: str) -> bool:
    """Say whether the text ends in an image suffix, optionally followed by Flickr8k's `#0`."""
    return bool(_IMAGE.fullmatch(cell.strip()))


def normalize_name(name: str) -> str:
    """Return a column's name without letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def best_named(names: Iterable[str], tiers: Sequence[str]) -> list[str]:
    """Return the names that match the first tier that any of them matches."""
    normalized = {name: normalize_name(name) for name in names}
    by_tier = (
        [n for n, plain in normalized.items() if re.fullmatch(tier, plain)] for tier in tiers
    )
    return next(filter(None, by_tier), [])


def is_caption_name(name: str) -> bool:
    """Say whether a column of this name would hold captions."""
    return len(name) < 30 and bool(re.fullmatch("|".join(CAPTION_NAMES), normalize_name(name)))


def find_header(rows: Sequence[Row], given: Sequence[str] = ()) -> tuple[int | None, int]:
    """Return the index of the header, if there is one, and of the first row of data.

    `given` has the column names that the user gave.
    """
    sample = rows[:SAMPLE_ROWS]
    image_rows = (
        i for i, row in enumerate(sample) if _count_filled(row) > 1 and _image_columns(row)
    )
    first = next(image_rows, None)
    if first is None:  # The names have no suffix, so only known column names mark the header.
        scores = [header_score(row.cells, given) for row in sample]
        best = scores.index(max(scores)) if any(scores) else None
        return best, 0 if best is None else best + 1
    images = _image_columns(sample[first])
    scores = [header_score(row.cells, given, images) for row in sample[:first]]
    candidates = [
        index
        for index, row in enumerate(sample[:first])
        if scores[index] or (_count_filled(row) > 1 and any(map(row.cell, images)))
    ]
    if not candidates:
        return None, next(i for i, row in enumerate(sample) if _image_columns(row))
    best = max(candidates, key=lambda index: (scores[index], index))
    return best, best + 1


def header_score(cells: list[str], given: Sequence[str] = (), images: Sequence[int] = ()) -> int:
    """Score how much a row looks like a header. `images` are the columns that hold image names."""
    names = [normalize_name(cell) for cell in cells if len(cell) < 100]
    others = [cell for i, cell in enumerate(cells) if i not in images]
    if sum(map(bool, names)) < 2:
        return 0
    return (
        any(re.fullmatch("|".join(IMAGE_NAMES), name) for name in names)
        + any(map(is_caption_name, others))
        + sum(normalize_name(name) in names for name in given)
    )


def with_header(
    source: str, unit: str, rows: list[Row], given: Sequence[str], separator: str | None = None
) -> Table:
    """Return the table that begins below any title rows."""
    index, start = find_header(rows, given)
    header, body = None if index is None else rows[index].cells, rows[start:]
    if header and all(len(r.cells) == len(header) + 1 and r.cell(0).isdecimal() for r in body):
        header = ["", *header]  # R gives its row numbers no heading.
    return Table(source, unit, header, body, separator)


def _count_filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row.cells)


def _image_columns(row: Row) -> list[int]:
    return [index for index, cell in enumerate(row.cells) if is_image_name(cell)]
