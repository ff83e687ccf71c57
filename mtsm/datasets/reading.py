"""Reading caption files, with errors that name the file and the place."""

import json
from pathlib import Path
from typing import Any

from mtsm.errors import DatasetError

_KINDS = {str: "text", int: "a whole number", list: "a list"}


def read_text(path: Path) -> str:
    """Return a UTF-8 file's text, without a byte-order mark."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise DatasetError(f"{path} is not UTF-8 (byte {error.start}). Save it as UTF-8.") from None
    except OSError as error:
        raise DatasetError(f"{path} cannot be read: {error.strerror}.") from None


def read_json(path: Path) -> Any:
    """Return a JSON file's value."""
    text = read_text(path)
    try:
        return json.loads(text)
    except ValueError as error:
        raise DatasetError(f"{path} is not valid JSON: {error}.") from None
    except RecursionError:
        raise DatasetError(f"{path} is nested too deeply to be a caption file.") from None


def field(entry: Any, key: str, kinds: tuple[type, ...], place: str) -> Any:
    """Return `entry[key]`, which must be of one of `kinds`. `place` locates `entry` in errors."""
    if not isinstance(entry, dict) or key not in entry:
        raise DatasetError(f"{place} has no {key!r}.")
    if type(entry[key]) not in kinds:
        expected = " or ".join(_KINDS[kind] for kind in kinds)
        raise DatasetError(f"{place}: {key!r} must be {expected}, not {entry[key]!r:.60}.")
    return entry[key]


def clean_captions(captions: list[str]) -> tuple[str, ...]:
    """Strip outer spaces, and leave out captions that were nothing else."""
    return tuple(filter(None, map(str.strip, captions)))
