"""The Flickr8k layout: `NAME#0<tab>caption` lines, and a list of names for each split."""

import collections
import re
from pathlib import Path

from mtsm.datasets.dataset import Record
from mtsm.datasets.reading import clean_captions, read_text
from mtsm.datasets.splits import split_in_name
from mtsm.errors import DatasetError

_LINE = re.compile(r"([^\t]+?)#\d+(?:[\t ](.*))?")


def matches(path: Path) -> bool:
    """Say whether the file begins as a Flickr8k token file does."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return bool(_LINE.fullmatch(file.read(4096).lstrip().partition("\n")[0]))


def read(path: Path) -> list[Record]:
    """Read a token file and the split lists beside it."""
    captions = collections.defaultdict(list)
    # str.splitlines would also break at separators that a caption may hold.
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if match := _LINE.fullmatch(line):
            captions[match[1]].append(match[2] or "")
        elif line.strip():
            raise DatasetError(f"{path}, line {number}, is not NAME#N<tab>caption: {line!r:.80}")
    splits = _read_split_lists(path.parent)
    names = captions.keys() | splits.keys()
    return [Record(name, name, splits.get(name), clean_captions(captions[name])) for name in names]


def _read_split_lists(folder: Path) -> dict[str, str]:
    splits: dict[str, str] = {}
    for path in sorted(folder.iterdir()):
        if not path.name.lower().endswith("images.txt") or path.name.startswith("."):
            continue
        if split := split_in_name(path.stem):
            for name in filter(None, map(str.strip, read_text(path).split("\n"))):
                if splits.setdefault(name, split) != split:
                    raise DatasetError(
                        f"{path} lists {name}, which is in the {splits[name]} split too. "
                        "Remove it from one of the lists."
                    )
    return splits
