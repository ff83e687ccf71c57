"""What Excel shows for a cell's value. openpyxl gives the format's code, and does not apply it."""

import datetime
import decimal
import re
from typing import Any

# Quoted or escaped text, a currency, what takes no character, and any other character.
_TOKEN = re.compile(r'"([^"]*)"|\\(.)|\[\$([^]-]*)[^]]*\]|\[[^]]*\]|[_*].|(General|.)', re.DOTALL)
_DATE_CODE = re.compile(r"(?i)am/pm|y+|m+|d+|h+|s+")
_LOCAL_DATE = "mm-dd-yy"  # The built-in format that follows the reader's locale.

Tokens = list[tuple[str, bool]]  # Each piece of a format, and whether it is a code or text.


def shown(value: Any, number_format: str) -> str | None:
    """Return the text in the cell, or None for a format that is not applied here."""
    if isinstance(value, bool):
        return str(value).upper()
    sections: list[Tokens] = [[]]
    for *texts, code in _TOKEN.findall(number_format):
        if code == ";":
            sections.append([])
        else:
            sections[-1].append((code or "".join(texts), bool(code)))
    if isinstance(value, str):
        return _filled(sections[-1], "@", value) if ("@", True) in sections[-1] else None
    if isinstance(value, datetime.date | datetime.time):
        is_local = number_format == _LOCAL_DATE
        return f"{value:%Y-%m-%d}" if is_local else _date(value, sections[0])
    return _number(value, sections[0]) if isinstance(value, int | float) and value >= 0 else None


def _filled(tokens: Tokens, code: str, text: str) -> str:
    return "".join(text if token == (code, True) else token[0] for token in tokens)


def _number(value: float, tokens: Tokens) -> str | None:
    codes = "".join(text for text, is_code in tokens if is_code)
    number = decimal.Decimal(value if isinstance(value, int) else f"{value:.15g}")
    if "General" in codes:
        return _filled(tokens, "General", f"{number.normalize():f}")
    if not re.search("[0#]", codes) or re.search(r"[eE?]|,(?![0#])", codes):
        return None  # Text, scientific, a fraction or thousands.
    whole_codes, _, decimal_codes = re.sub(r"[^0#.,]", "", codes).partition(".")
    with decimal.localcontext(rounding=decimal.ROUND_HALF_UP):
        text = f"{number * 100 ** codes.count('%'):.{len(decimal_codes)}f}"
    whole, _, decimals = text.partition(".")
    whole = whole.lstrip("0").zfill(whole_codes.count("0"))
    if "," in whole_codes:
        whole = re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", whole)
    decimals = decimals.rstrip("0").ljust(decimal_codes.count("0"), "0")

    # Digits fill the places from the decimal point outwards, and the first place takes the rest.
    places = len(whole_codes.replace(",", ""))
    whole = whole.rjust(places)
    first = len(whole) - places + 1
    digits = iter([whole[:first], *whole[first:], *decimals])
    return "".join(
        next(digits, "").strip() if is_code and piece in "0#" else piece
        for piece, is_code in tokens
        if (piece, is_code) != (",", True)
    )


def _date(value: datetime.date | datetime.time, tokens: Tokens) -> str:
    pattern = "".join(text if is_code else "\0" for text, is_code in tokens)
    texts = iter(text for text, is_code in tokens if not is_code)
    hour = "%I" if "am/pm" in pattern.lower() else "%H"

    def field(match: re.Match[str]) -> str:
        code, before, after = match[0].lower(), pattern[: match.start()], pattern[match.end() :]
        is_minute = re.search(r"(?i)h\W*$", before) or re.match(r"(?i)\W*s", after)
        directives = {
            "a": ["%p"],
            "y": ["%y", "%y", "%Y"],
            "m": ["%M"] if is_minute else ["%m", "%m", "%b", "%B"],
            "d": ["%d", "%d", "%a", "%A"],
            "h": [hour],
            "s": ["%S"],
        }[code[0]]
        text = value.strftime(directives[min(len(code), len(directives)) - 1])
        return str(int(text)) if len(code) == 1 else text

    return re.sub("\0", lambda _: next(texts), _DATE_CODE.sub(field, pattern))
