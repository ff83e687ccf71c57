"""The names of splits, and the seeded split for a data set that has none."""

import collections
import functools
import hashlib
import re
import unicodedata
from collections.abc import Iterable, Mapping

SPLITS = ("train", "val", "test")

_ALIASES = {
    "train": "train",
    "training": "train",
    "restval": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "eval": "val",
    "evaluation": "val",
    "test": "test",
    "testing": "test",
}
_HELD_OUT_FRACTION = 0.1
_HELD_OUT_LIMIT = 5000  # The size of Karpathy's validation and test splits.


def canonical_split(name: str) -> str | None:
    """Return "train", "val" or "test" for any of their usual names, and otherwise None."""
    return _ALIASES.get(unicodedata.normalize("NFKC", name).strip().removesuffix(".").lower())


@functools.lru_cache(maxsize=1024)  # Called for every image, with the same few folder names.
def split_in_name(file_stem: str) -> str | None:
    """Return the split that a name such as `captions_val2017` or `trainImages` refers to."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", file_stem)
    named = [split for word in words if (split := canonical_split(word))]
    if named == ["test", "val"]:  # COCO's "test-dev" is part of its test set.
        return "test"
    return named[0] if len(set(named)) == 1 else None


def seeded_splits(
    names: Iterable[str], seed: int, groups: Mapping[str, str] | None = None
) -> dict[str, str]:
    """Hold out a tenth of the images for validation and a tenth for testing, keeping groups intact.

    The order comes from a hash of each name, so it is the same on every machine and for any order
    of the caption file. `groups` has the group of each name that is in one.
    """

    def rank(group: str) -> bytes:
        return hashlib.sha256(f"{seed}/{group}".encode(errors="replace")).digest()

    group_of = {name: f"/{groups[name]}" if groups and name in groups else name for name in names}
    sizes = collections.Counter(group_of.values())
    ranked = sorted(sizes, key=rank)
    held_out = min(max(1, round(_HELD_OUT_FRACTION * len(group_of))), _HELD_OUT_LIMIT)
    splits: dict[str, str] = {}
    for split in ("val", "test") if len(ranked) >= 3 else ():
        capacity, remaining = held_out, [group for group in ranked if group not in splits]
        for group in remaining:
            if sizes[group] <= capacity:
                splits[group], capacity = split, capacity - sizes[group]
        if capacity == held_out:
            splits[min(remaining, key=sizes.__getitem__)] = split
    return {name: splits.get(group, "train") for name, group in group_of.items()}
