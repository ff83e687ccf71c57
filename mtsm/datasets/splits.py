"""The names of splits, and the seeded split for a data set that has none."""

import hashlib
import re
from collections.abc import Iterable

SPLITS = ("train", "val", "test")

_ALIASES = {
    "train": "train",
    "training": "train",
    "restval": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "test": "test",
    "testing": "test",
}
_HELD_OUT_SHARE = 0.1
_HELD_OUT_LIMIT = 5000  # The size of Karpathy's validation and test splits.


def canonical_split(name: str) -> str | None:
    """Return "train", "val" or "test" for any of their usual names, and otherwise None."""
    return _ALIASES.get(name.strip().lower())


def split_in_name(file_stem: str) -> str | None:
    """Return the split that a name such as `captions_val2017` or `trainImages` speaks of."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", file_stem)
    named = [split for word in words if (split := canonical_split(word))]
    if named == ["test", "val"]:  # COCO's "test-dev" is part of its test set.
        return "test"
    return named[0] if len(set(named)) == 1 else None


def seeded_splits(names: Iterable[str], seed: int) -> dict[str, str]:
    """Hold out a tenth of the images for validation and a tenth for testing.

    The order comes from a hash of each name, so it is the same on every machine and for any order
    of the caption file.
    """

    def rank(name: str) -> bytes:
        return hashlib.sha256(f"{seed}/{name}".encode(errors="replace")).digest()

    ranked = sorted(set(names), key=rank)
    held_out = min(max(1, round(_HELD_OUT_SHARE * len(ranked))), _HELD_OUT_LIMIT)
    if len(ranked) < 3:
        held_out = 0
    splits = ["val"] * held_out + ["test"] * held_out + ["train"] * (len(ranked) - 2 * held_out)
    return dict(zip(ranked, splits, strict=True))
