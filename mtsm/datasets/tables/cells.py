"""Parsing one cell: an image's name, some captions, or nothing."""

import ast
import json
import re
import unicodedata
import warnings

from mtsm.datasets.reading import clean_captions
from mtsm.datasets.tables.table import is_image_name

_EXCEL_ERRORS = ("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NULL!", "#NUM!")
_MISSING = ("NA", "N/A", "<NA>", "NaN", "nan", "None", "NULL", "null")  # As R and pandas write it.
_STRING_LITERAL = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'"""
# NumPy prints a list without commas.
_LIST = re.compile(rf"[\[(](?:[\s,]*+(?:{_STRING_LITERAL}|nan|None|null))*+[\s,]*+[\])]", re.DOTALL)


def name_in(cell: str) -> str:
    """Return an image's name without Flickr8k's `#0`, or the quotes of Windows' "Copy as path"."""
    name = cell.removeprefix("\ufeff")  # Concatenated files keep their byte-order marks.
    if is_image_name(name):
        name = re.sub(r"#\d+$", "", name[1:-1] if name[0] == name[-1] == '"' else name)
    return unicodedata.normalize("NFC", name)


def value_in(cell: str) -> str:
    """Return an optional value, which is empty if it is marked as missing."""
    return "" if cell in _MISSING or cell in _EXCEL_ERRORS else cell


def captions_in(cell: str) -> tuple[str, ...]:
    """Return a cell's caption, or the items of a list in JSON, Python or NumPy notation."""
    if _LIST.fullmatch(cell):
        literals = re.findall(_STRING_LITERAL, cell, re.DOTALL)
        if cell[0] == "[" or len(literals) > 1:
            return clean_captions(list(map(_parse_literal, literals)))
    return () if cell in _EXCEL_ERRORS else clean_captions([cell])


def _parse_literal(literal: str) -> str:
    for parse in (json.loads, ast.literal_eval) if "\\" in literal else ():
        try:
            with warnings.catch_warnings(action="ignore"):  # About invalid escape sequences.
                return str(parse(literal))
        except (ValueError, SyntaxError):
            continue
    return literal[1:-1]
