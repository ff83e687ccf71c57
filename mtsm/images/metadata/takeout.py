"""The JSON file that Google Takeout puts beside a photo, under a name that it may cut short."""

import contextlib
import json
import re
from pathlib import Path
from typing import Any

from mtsm.images.finding import IMAGE_SUFFIXES

_ENDING = ".supplemental-metadata"
_KEYS = {"photoTakenTime", "creationTime", "imageViews"}
_LONGEST = 46  # Characters before the number and `.json`.
_NUMBERED = re.compile(r"(?s)(.*?)(\(\d+\))?")

Key = tuple[str, str]  # A name, and the `(1)` of a second photo that has it.


def key_of_json(path: Path) -> Key:
    """Return which photo it is about: `dog.jpg.suppl(1).json` is about the second `dog.jpg`."""
    name, number = _split(path.stem)
    before, dot, after = name.rpartition(".")
    return before if dot and _ENDING.startswith(dot + after) else name, number


def keys_of_photo(photo: Path) -> list[Key]:
    """Return the keys that its JSON file may have. Those that hold its suffix come first."""
    stem, number = _split(photo.stem)
    names = (photo.name, ""), (stem + photo.suffix, number), (stem, number)
    return list(
        dict.fromkeys((x, number) for name, number in names for x in (name, name[:_LONGEST]))
    )


def read(path: Path) -> dict[str, Any]:
    """Return a file's contents, or nothing if it is not Takeout's."""
    with contextlib.suppress(OSError, ValueError, RecursionError):
        if path.suffix.lower() == ".json" and is_takeouts(
            document := json.loads(path.read_bytes())
        ):
            return dict(document)
    return {}


def is_takeouts(document: Any) -> bool:
    """Say whether a parsed file is one."""
    if not isinstance(document, dict):
        return False
    names_a_photo = Path(str(document.get("title"))).suffix.lower() in IMAGE_SUFFIXES
    return bool(_KEYS & document.keys()) or (names_a_photo and "description" in document)


def description_in(document: Any) -> str:
    """Return its description, which may be empty."""
    text = document.get("description") if isinstance(document, dict) else None
    return text.strip() if isinstance(text, str) else ""


def _split(stem: str) -> Key:
    found: Any = _NUMBERED.fullmatch(stem)
    return found[1], found[2] or ""
