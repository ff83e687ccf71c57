"""Text files that list the images of one split, one name per line."""

import collections
import dataclasses
import logging
import re
from collections.abc import Iterable
from pathlib import Path

from mtsm.datasets.dataset import Record
from mtsm.datasets.images.names import base_name, without_image_suffix
from mtsm.datasets.images.numbers import number_in
from mtsm.datasets.reading import first_lines, read_text
from mtsm.datasets.splits.assignment import canonical_split, split_in_name
from mtsm.datasets.tables.table import is_image_name

_SUFFIXES = (".txt", ".lst", ".list")
_FOLDER = re.compile(r"(?i).*splits?|imagesets")
# With no word boundary, as in `flickr8ktrain.txt` or `valset.txt`.
_JOINED_SPLIT = re.compile(r"(?i).*?(?<!train)(train|val|dev|test)(set|list|ids|images)?")

_LABEL = re.compile(r"(?<=\.[A-Za-z]{3}) \d+$")  # A class, as in `dog.jpg 7`.

Splits = dict[str, set[str | None]]  # For each image's name, the splits that list it.

logger = logging.getLogger(__name__)


def matches(path: Path) -> bool:
    """Say whether the file is named for a split, and holds nothing but names."""
    if path.suffix.lower() not in _SUFFIXES or path.name[0] == "." or not _split_of(path):
        return False
    return _is_flickr8k_list(path) or (path.is_file() and all(map(_is_name, first_lines(path))))


def read_flickr8k(folder: Path) -> Splits:
    """Read the lists with names like `Flickr_8k.trainImages.txt`, if no split has another kind."""
    paths = list(filter(_is_flickr8k_list, folder.iterdir()))
    others = set(map(_split_of, filter(matches, folder.iterdir()))) - set(map(_split_of, paths))
    return {} if others else _read(paths)


def apply(records: list[Record], folder: Path) -> list[Record]:
    """Return each record once per split list that names it, or once with no split if none does."""
    paths = _choose(folder)
    splits, listed = _read(paths), []
    by_stem: Splits = collections.defaultdict(set)
    for name, name_splits in splits.items():
        by_stem[_loose(name)] |= name_splits
    stems = collections.Counter(_loose(name) for name in {record.name for record in records})
    for record in records:
        base = base_name(record.name)
        spellings = record.name, base, base.rpartition(".")[0]
        found = next((splits[name] for name in spellings if name in splits), None)
        if found is None and stems[stem := _loose(record.name)] == 1:
            found = by_stem.get(stem)
        listed += [dataclasses.replace(record, split=split) for split in found or [None]]
    if splits and not any(record.split for record in listed):
        logger.warning("The split lists, such as %s, have none of the captions' images.", paths[0])
    return listed


def _choose(folder: Path) -> list[Path]:
    """Return the lists with the usual names, and any for other splits. Or else a whole set."""
    beside = sorted(folder.iterdir())
    inner = [p for f in beside if _FOLDER.fullmatch(f.name) and f.is_dir() for p in f.iterdir()]
    lists = list(filter(matches, beside + inner))
    usual = [p for p in lists if _is_flickr8k_list(p) or canonical_split(p.stem)]
    if usual := [path for path in usual if path.parent == folder]:
        covered = set(map(_split_of, usual))
        return usual + [path for path in lists if _split_of(path) not in covered]
    if (named := set(map(_split_of, lists))) and not named > {"train"}:
        logger.warning(
            "%s is not taken for a list of a split, since that needs lists of train and of "
            "another. To use it, name it %s.txt.",
            *(lists[0], _split_of(lists[0])),
        )
        return []
    return lists


def _read(paths: Iterable[Path]) -> Splits:
    splits = collections.defaultdict(set)
    for path in sorted(paths):
        for name in filter(None, map(str.strip, read_text(path).split("\n"))):
            splits[_LABEL.sub("", name)].add(_split_of(path))
    return dict(splits)


def _split_of(path: Path) -> str | None:
    joined = _JOINED_SPLIT.fullmatch(path.stem)
    return split_in_name(path.stem) or (canonical_split(joined[1]) if joined else None)


def _is_flickr8k_list(path: Path) -> bool:
    name = path.name.lower()
    return name.endswith("images.txt") and name[0] != "." and bool(split_in_name(path.stem))


def _is_name(line: str) -> bool:
    name = _LABEL.sub("", line)
    return not re.search(r"[\t,;|]\s*\S", name) and (" " not in name or is_image_name(name))


def _loose(name: str) -> str:
    """Return a name without its folders, its suffix, and a number's leading zeros."""
    stem = without_image_suffix(base_name(name))
    return number_in(stem) or stem
