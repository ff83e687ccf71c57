"""Nested objects as flat columns, whose names join their keys with dots."""

import itertools
from typing import Any

from mtsm.datasets.formats.unusable_captions import is_flag_name, is_flagged
from mtsm.datasets.tables.table import CAPTION_NAMES, LANGUAGE_NAMES, best_named, is_caption_name


def is_nested(value: Any) -> bool:
    """Say whether it is an object, or a list that holds one."""
    items = value if isinstance(value, list | tuple) else [value]
    return any(isinstance(item, dict) for item in items)


class Flattener:
    """Collects an entry's nested values by column, without the captions that are flagged."""

    def __init__(self) -> None:
        self.columns: dict[str, list[Any]] = {}
        self.flagged = 0

    def add(self, name: str, value: Any) -> None:
        """Add everything under one key."""
        if is_nested(value) and not isinstance(value, dict):
            for item in value:
                self.add(name, item)
        elif not isinstance(value, dict):
            self.columns.setdefault(name, []).append(value)
        elif is_flagged(value.items()):
            self.flagged += 1
        else:
            self._add_object(name, self.without_flagged(value))

    def without_flagged(self, entry: dict[str, Any]) -> dict[str, Any]:
        """Apply flags that are lists, as long as the lists of captions beside them."""
        flags = {k: x for k, x in entry.items() if isinstance(x, list) and is_flag_name(k)}
        rows = zip(*flags.values(), strict=False)
        keep = [not is_flagged(zip(flags, row, strict=True)) for row in rows]
        if all(keep):
            return entry
        self.flagged += keep.count(False)
        return {
            key: list(itertools.compress(x, keep))
            if isinstance(x, list) and len(x) == len(keep)
            else x
            for key, x in entry.items()
        }

    def _add_object(self, name: str, value: dict[str, Any]) -> None:
        text_key = _text_key(value)
        language = next((value[key] for key in best_named(value, [LANGUAGE_NAMES])), None)
        if text_key and language:
            self.add(f"{name}.{language}.{text_key}", value[text_key])
        elif text_key and is_caption_name(name.rpartition(".")[2]):
            self.add(name, value[text_key])  # Its other keys are about the caption.
        else:
            for key, item in value.items():
                self.add(f"{name}.{key}", item)


def _text_key(value: dict[str, Any]) -> str | None:
    keys = best_named(value, [CAPTION_NAMES[0], "text|sentence|raw|description|value|content"])
    return keys[0] if len(keys) == 1 else None
