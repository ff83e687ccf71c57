"""The cells in which mtsm and its review page say who wrote a table's caption."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Sequence

from mtsm.datasets.formats.unusable_captions import is_true
from mtsm.images.stored_caption import UNKNOWN_MODEL, Author, Reviewed, is_record

PREFIX = "mtsm "  # Before the title of a column of mtsm's, where the user has one of that name.

_NO_RECORD = Author()
_LOG_PROBABILITY = re.compile(r"-\d+([.,]\d+)?([eE][-+]?\d+)?|0([.,]0+)?")


def is_log_probability(cell: str) -> bool:
    """Say whether it could be a caption's score."""
    return bool(_LOG_PROBABILITY.fullmatch(cell.strip()))


def author_reader(
    header: Sequence[str], rows: Sequence[Sequence[str]]
) -> Callable[[Sequence[str], str], Author]:
    """Return a function from a row's cells and its caption to their record."""
    names = [title.strip().lower() for title in header]

    def cell(row: Sequence[str], name: str) -> str:
        index = names.index(name) if name in names else len(row)
        return row[index].strip() if index < len(row) else ""

    titles = [name for name in (f"{PREFIX}author", "author") if name in names]
    has_records = any(is_record(cell(row, title)) for title in titles for row in rows)

    is_format_1 = not has_records and are_log_probabilities(cell(row, "score") for row in rows)
    has_marks = "caption" in names and (titles or {"reviewed", "score"} & set(names))

    def author_of(row: Sequence[str], text: str) -> Author:
        if not has_marks:
            return _NO_RECORD
        author = Author.parse(next(filter(is_record, (cell(row, x) for x in titles)), ""))
        if is_approval(cell(row, "reviewed")):
            approved = Author.of(text, author.model, Reviewed.YES)
            return dataclasses.replace(approved, keywords=author.keywords)
        # Format 1 has no record, so nothing tells a model's row from one that a person has edited.
        if is_format_1 and text and is_log_probability(cell(row, "score")):
            return Author.of(text, UNKNOWN_MODEL, Reviewed.UNKNOWN)
        return author

    return author_of


def are_log_probabilities(cells: Iterable[str]) -> bool:
    """Say whether a column holds captions' scores. A user's own are seldom negative fractions."""
    filled = [cell.strip() for cell in cells if cell.strip()]
    return 2 * sum(bool(re.fullmatch(r"-\d+[.,]\d+", cell)) for cell in filled) > len(filled)


def is_approval(cell: str) -> bool:
    """Say whether a cell in the column `reviewed` says that the caption is."""
    return cell.strip().lower() in ("right", "edited", "ok") or is_true(cell)
