"""Reading caption files within size limits, with errors that name the file and the position."""

import io
import json
import logging
import re
from pathlib import Path
from typing import Any

import numpy as np

from mtsm.errors import DatasetError

MAX_BYTES = 10**9  # Karpathy's file for COCO has 145 MB.
MAX_DEPTH = 100  # Karpathy's has 6 levels.

_TYPE_NAMES = {str: "text", int: "a whole number", list: "a list"}
# What Excel and Notepad write when they do not write Unicode.
_CODE_PAGES = (*(f"cp{n}" for n in (*range(1250, 1258), 874, 932, 949)), "gb18030", "big5")
_MIN_CONFIDENCE = 0.1
_FENCED = re.compile(r"\s*```\w*\n(.*\n)```\s*", re.DOTALL)
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_BLOCK = 2**22

logger = logging.getLogger(__name__)


def read_bytes(path: Path) -> bytes:
    """Return a caption file's bytes."""
    try:
        require_size(path, path.stat().st_size)
        data = bytearray()
        with path.open("rb") as file:
            while block := file.read(_BLOCK):  # A pipe's size is not known in advance.
                data += block
                require_size(path, len(data))
    except OSError as error:
        raise DatasetError(f"{path} cannot be read: {error.strerror}.") from None
    return bytes(data)


def require_size(path: Path, size: int) -> None:
    """Raise if `size` bytes are too many for a caption file."""
    if size > MAX_BYTES:
        raise DatasetError(
            f"{path} holds more than {MAX_BYTES / 1e9:g} GB, the limit for a caption file. "
            "Leave out what is not image names, captions or splits."
        )


def read_text(path: Path, encoding: str | None = None) -> str:
    """Return a file's text with `\\n` for every line end, and without a byte-order mark."""
    data = read_bytes(path)
    encoding = encoding or _encoding_of(data, path)
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding).read().removeprefix("\ufeff")
    except UnicodeError as error:
        raise DatasetError(
            f"{path} is not {encoding} text ({error}). Save it as UTF-8, or give its --encoding."
        ) from None
    return fenced[1] if (fenced := _FENCED.fullmatch(text)) else text


def _encoding_of(data: bytes, path: Path) -> str:
    encoding: str = json.detect_encoding(data)  # UTF-8, -16 or -32, by its BOM or zero bytes.
    if encoding != "utf-8" or data.isascii():
        return encoding
    # Report a stray byte in UTF-8 as an error: guessing a code page would garble all the rest.
    as_utf8, as_ascii = data.decode(errors="ignore"), data.decode("ascii", "ignore")
    if len(as_utf8) - len(as_ascii) >= len(data) - len(as_utf8.encode()):
        return encoding

    import chardet

    lines = [line[:1000] for line in data.splitlines() if not line.isascii()][:200]
    guess = chardet.detect(b"\n".join(lines), include_encodings=_CODE_PAGES)
    encoding = (guess["confidence"] >= _MIN_CONFIDENCE and guess["encoding"]) or "Windows-1252"
    logger.warning(
        "%s is not UTF-8, and is read as %s: %.200r. If those letters are wrong, give --encoding.",
        *(path, encoding, lines[0].decode(encoding, "replace").strip()),
    )
    return encoding


def read_json(path: Path, encoding: str | None = None) -> Any:
    """Parse a JSON file. A JSON Lines file gives the list of its objects."""
    text = read_text(path, encoding)
    if _depth(text) > MAX_DEPTH:
        raise DatasetError(
            f"{path} is nested too deeply to be a caption file: the limit is {MAX_DEPTH} levels."
        )
    try:
        return json.loads(text)
    except ValueError as error:
        if not re.match(r"\s*\{.*\}[ \t,]*\n", text):
            raise DatasetError(f"{path} is not valid JSON: {error}.") from None
    lines = enumerate(text.split("\n"), 1)
    return [_parse_line(line, number, path) for number, line in lines if line.strip()]


def _parse_line(line: str, number: int, path: Path) -> Any:
    try:
        return json.loads(line.rstrip().removesuffix(","))
    except (ValueError, RecursionError) as error:
        cause = error.msg if isinstance(error, json.JSONDecodeError) else error
        raise DatasetError(f"{path} is not valid JSON: line {number}: {cause}.") from None


def _depth(text: str) -> int:
    """Return the nesting depth of brackets outside strings, stopping once it exceeds the limit."""
    data = text.encode(errors="replace").replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(data.translate(None, _NOT_STRUCTURE), np.uint8)
    quotes = depth = deepest = 0
    for start in range(0, len(marks), _BLOCK):
        block = marks[start : start + _BLOCK]
        counts = quotes + np.cumsum(block == ord('"'))
        outside = block[(counts % 2 == 0) & (block != ord('"'))]
        opens = (outside == ord("[")) | (outside == ord("{"))
        depths = np.cumsum(np.append(depth, np.where(opens, 1, -1)))
        quotes, depth, deepest = counts[-1], depths[-1], max(deepest, int(depths.max()))
        if deepest > MAX_DEPTH:
            break
    return deepest


def field(entry: Any, key: str, types: tuple[type, ...], where: str) -> Any:
    """Return `entry[key]`, which must be of one of `types`. `where` locates `entry` in errors."""
    if not isinstance(entry, dict) or key not in entry:
        raise DatasetError(f"{where} has no {key!r}.")
    value = int_if_integral(entry[key])
    if type(value) not in types:
        expected = " or ".join(_TYPE_NAMES[kind] for kind in types)
        raise DatasetError(f"{where}: {key!r} must be {expected}, not {value!r:.60}.")
    return value


def int_if_integral(value: Any) -> Any:
    """Return 12 for 12.0, as spreadsheets and pandas write it, and anything else as it is."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def clean_captions(captions: list[str]) -> tuple[str, ...]:
    """Strip surrounding whitespace, and drop blank captions."""
    return tuple(filter(None, map(str.strip, captions)))
