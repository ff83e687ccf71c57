"""Text files that list the images of one split, one name per line."""

import collections
import dataclasses
import logging
import re
from collections.abc import Iterable
from pathlib import Path

from mtsm.datasets.dataset import Record
from mtsm.datasets.reading import read_text
from mtsm.datasets.splits import canonical_split, split_in_name

logger = logging.getLogger(__name__)


def is_flickr8k_list(path: Path) -> bool:
    """Say whether the name is like `Flickr_8k.trainImages.txt`."""
    name = path.name.lower()
    return name.endswith("images.txt") and name[0] != "." and bool(split_in_name(path.stem))


def matches(path: Path) -> bool:
    """Say whether it is a Flickr8k split list, or a file like `train.txt` that holds only names."""
    if path.suffix.lower() == ".txt" and canonical_split(path.stem) and path.is_file():
        with path.open("rb") as file:
            return not re.search(rb"[\t,;| ]\S", file.read(4096))
    return is_flickr8k_list(path)


def read(paths: Iterable[Path]) -> dict[str, set[str | None]]:
    """Return, for each image name, the splits that list it."""
    splits = collections.defaultdict(set)
    for path in sorted(paths):
        for name in filter(None, map(str.strip, read_text(path).split("\n"))):
            splits[name].add(split_in_name(path.stem))
    return dict(splits)


def apply(records: list[Record], folder: Path) -> list[Record]:
    """Return each record once per split list that names it, or once with no split if none does."""
    splits, listed = read(filter(matches, folder.iterdir())), []
    for record in records:
        base = re.split(r"[\\/]", record.name)[-1]
        spellings = record.name, base, base.rpartition(".")[0]
        record_splits = next((splits[name] for name in spellings if name in splits), {None})
        listed += [dataclasses.replace(record, split=split) for split in record_splits]
    if splits and not any(record.split for record in listed):
        logger.warning("The split lists in %s have none of the table's images.", folder)
    return listed
