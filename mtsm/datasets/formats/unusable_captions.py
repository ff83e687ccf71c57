"""Captions that their own data set marks as unusable, as VizWiz's does."""

import functools
import logging
import re
from collections.abc import Iterable, Sequence
from typing import Any

_TRUE = (
    "true",
    "t",
    "1",
    "1.0",
    "yes",
    "y",
    "x",
    "wahr",
    "vrai",
    "verdadero",
)  # Excel translates it.

logger = logging.getLogger(__name__)


@functools.lru_cache(maxsize=1024)
def is_flag_name(name: str) -> bool:
    """Say whether a key or a column of this name flags a caption."""
    return bool(re.fullmatch(r"(?i)(is[_ -]?)?(rejected|(pre[_ -]?)?canned|spam)", name.strip()))


def is_flagged(fields: Iterable[tuple[str, Any]]) -> bool:
    """Say whether any of a caption's named values is a flag that is set."""
    return any(is_flag_name(name) and is_true(value) for name, value in fields)


def is_true(value: Any) -> bool:
    """Say whether a cell means yes."""
    return str(value).strip().lower() in _TRUE


def warn_of_flagged(places: Sequence[str]) -> None:
    """Say how many captions were left out, and where the first is."""
    if places:
        logger.warning(
            "Captions flagged as rejected, canned or spam, which are passed over: %d, from %s.",
            *(len(places), places[0]),
        )
