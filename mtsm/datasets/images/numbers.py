"""Numeric ids as spreadsheets and pandas leave them: without leading zeros, or as floats."""

import decimal
import re

_NUMBER = re.compile(
    r"(?i)(?:coco_[a-z-]+\d{4}_)?'?(\d{1,3}(?:,\d{3})++|\d++)(?:[.,]0+)?", re.ASCII
)
_SCIENTIFIC = re.compile(r"\d(?:[.,](\d+))?[eE]\+(\d\d)", re.ASCII)


def number_in(name: str) -> str | None:
    """Return "12" for `0012`, `12.0`, `1.2E+01` or `COCO_val2014_000000000012`, or else None."""
    if _SCIENTIFIC.fullmatch(name) and not has_lost_digits(name):
        name = f"{decimal.Decimal(name.replace(',', '.')):f}"
    number = _NUMBER.fullmatch(name)
    return (number[1].replace(",", "").lstrip("0") or "0") if number else None


def has_lost_digits(name: str) -> bool:
    """Say whether it is a long number that was rounded, as in `1.23457E+11`."""
    match = _SCIENTIFIC.fullmatch(name)
    return bool(match and match[1] and len(match[1]) < int(match[2]))
