"""Parsing one cell: an image's name, some captions, or nothing."""

import ast
import json
import re
import unicodedata
import warnings

from mtsm.datasets.reading import without_blanks
from mtsm.datasets.tables.table import SUFFIX_PATTERN, TAGS_PATTERN, is_image_name

_EXCEL_ERRORS = ("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NULL!", "#NUM!")
_MISSING = ("NA", "N/A", "<NA>", "NaN", "nan", "None", "NULL", "null")  # As R and pandas write it.
_STRING_LITERAL = r"""[ub]?(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')"""
_CALL = r"(?:(?:np|numpy)\.)?(?:str_|float64|array|list|c)\("
_FILLER = r"[\s,\[\](){}]|(?:np\.)?nan|None|null|<NA>|NA|dtype=[^)]{1,20}"
# How JSON, Python, R and PostgreSQL print a list. NumPy prints one without commas.
_LIST = re.compile(
    rf"(?=[\[({{]|{_CALL})(?:{_STRING_LITERAL}|{_CALL}|{_FILLER})++(?<=[\])}}])", re.DOTALL
)
_BROKEN_LIST = re.compile(rf"<\w+Array>|(?:\[|{_CALL})++\s*{_STRING_LITERAL}\s*[,.'\"]", re.DOTALL)
_PANDAS_ARRAY = re.compile(r"<\w+Array>\s*(\[.*\])\s*Length: \d+, dtype: \S+", re.DOTALL)
_ITEM_OR_END = re.compile(rf"dtype=[^)]*|{_STRING_LITERAL}|\]", re.DOTALL)


def name_in(cell: str) -> str:
    """Return an image's name without Flickr8k's `#0`, or the quotes of Windows' "Copy as path"."""
    name = cell.removeprefix("\ufeff")  # Concatenated files keep their byte-order marks.
    if is_image_name(name):
        name = name[1:-1] if name[0] == name[-1] == '"' else name
        name = re.sub(rf"({SUFFIX_PATTERN}){TAGS_PATTERN}$", r"\1", name)
    return unicodedata.normalize("NFC", name)


def names_in(cell: str) -> list[str]:
    """Return the images that a cell names: one, a printed list, or several with commas between."""
    if lists_in(cell):
        return list(map(name_in, captions_in(cell)))
    parts = [part.strip() for part in re.split(r"[,;|\n]", cell) if part.strip()]
    return list(
        map(name_in, parts if len(parts) > 1 and all(map(is_image_name, parts)) else [cell])
    )


def value_in(cell: str) -> str:
    """Return an optional value, which is empty if it is marked as missing."""
    return "" if cell in _MISSING or cell in _EXCEL_ERRORS else cell


def captions_in(cell: str, lists_are_words: bool = False) -> tuple[str, ...]:
    """Return a cell's caption, or the captions in a printed list."""
    if (lists := lists_in(cell)) is None:
        return () if cell in _EXCEL_ERRORS else without_blanks([cell])
    if lists_are_words:
        return without_blanks([" ".join(words) for words in lists])
    return without_blanks([text for items in lists for text in items])


def lists_in(cell: str) -> list[list[str]] | None:
    """Return the items of each innermost list that the cell prints, or None if it is plain text."""
    cell = array[1] if (array := _PANDAS_ARRAY.fullmatch(cell)) else cell
    if not _LIST.fullmatch(cell):
        return None
    lists: list[list[str]] = [[]]
    for token in _ITEM_OR_END.findall(cell):
        if token == "]":
            lists.append([])
        elif not token.startswith("dtype"):
            lists[-1].append(_parse_literal(token))
    is_remark = cell[0] == "(" and sum(map(len, lists)) < 2 and not cell.endswith(",)")
    return None if is_remark else [items for items in lists if items]


def is_broken_list(cell: str) -> bool:
    """Say whether the cell begins as a printed list and is none, as when it was cut short."""
    return bool(_BROKEN_LIST.match(cell)) and lists_in(cell) is None


def _parse_literal(literal: str) -> str:
    for parse in (json.loads, ast.literal_eval) if "\\" in literal else ():
        try:
            with warnings.catch_warnings(action="ignore"):  # About invalid escape sequences.
                value = parse(literal)
            return value.decode() if isinstance(value, bytes) else str(value)
        except (ValueError, SyntaxError):
            continue
    return literal.lstrip("ub")[1:-1]
