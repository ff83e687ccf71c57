"""Parsing JSON within limits and without losing a repeated key, and reading its fields."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mtsm.datasets.reading import int_if_integral, read_text
from mtsm.errors import DatasetError

MAX_DEPTH = 100  # Karpathy's file has 6 levels.

_TYPE_NAMES = {str: "text", int: "a whole number", list: "a list"}
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_BLOCK = 2**22


class Repeated(tuple[Any, ...]):
    """The different values of a key that an object has more than once."""


def read_json(path: Path, encoding: str | None = None) -> Any:
    """Parse a JSON file. A JSON Lines file gives the list of its objects."""
    return parse_json(read_text(path, encoding), path)


def parse_json(text: str, path: Path) -> Any:
    """Do what `read_json` does, for the text of `path`."""
    require_depth(path, _depth(text))
    try:
        return _DECODER.decode(text)
    except ValueError as error:
        if not re.match(r"\s*\{.*\}[ \t,]*\n", text):
            raise DatasetError(f"{path} is not valid JSON: {error}.") from None
    lines = enumerate(text.split("\n"), 1)
    return [_parse_line(line, number, path) for number, line in lines if line.strip()]


def require_depth(path: Path | str, depth: int) -> None:
    """Raise if `depth` levels of nesting are too many."""
    if depth > MAX_DEPTH:
        raise DatasetError(
            f"{path} is nested too deeply to be a caption file: the limit is {MAX_DEPTH} levels."
        )


def as_object(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    """Return a dictionary in which a repeated key keeps all its values. Lists of objects join."""
    if len(unique := dict(pairs)) == len(pairs):
        return unique
    grouped: dict[str, dict[str, Any]] = {}
    for key, value in pairs:
        grouped.setdefault(key, {})[repr(value)] = value
    return {key: _joined(list(values.values())) for key, values in grouped.items()}


def each_pair(entry: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield an object's keys and values, with a repeated key once for each of its values."""
    for key, value in entry.items():
        yield from ((key, one) for one in (value if isinstance(value, Repeated) else [value]))


def _joined(values: list[Any]) -> Any:
    if all(isinstance(x, list) and not any(isinstance(y, str) for y in x) for x in values):
        return [item for value in values for item in value]
    return values[0] if len(values) == 1 else Repeated(values)


_DECODER = json.JSONDecoder(object_pairs_hook=as_object)


def _parse_line(line: str, number: int, path: Path) -> Any:
    try:
        return _DECODER.decode(line.rstrip().removesuffix(","))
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
    if isinstance(value, Repeated):
        raise DatasetError(f"{where} has the key {key!r} more than once. Keep one.")
    if type(value) not in types:
        expected = " or ".join(_TYPE_NAMES[kind] for kind in types)
        raise DatasetError(f"{where}: {key!r} must be {expected}, not {value!r:.60}.")
    return value
