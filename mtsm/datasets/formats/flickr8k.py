"""The Flickr8k layout: `NAME#0<tab>caption` lines, and a list of names for each split."""

import collections
import logging
import re
from pathlib import Path

from mtsm.datasets.dataset import Record
from mtsm.datasets.reading import first_lines, without_blanks
from mtsm.datasets.splits import split_lists
from mtsm.datasets.splits.missing import fill_missing_splits
from mtsm.datasets.tables.table import SUFFIX_PATTERN
from mtsm.errors import DatasetError

# A tag, as in `NAME#zhc#0`, gives the language or the annotator.
_LINE = re.compile(r"([^\t]+?)(?:#([A-Za-z][\w#-]*))?#\d+(?:(?: [-–|;:](?= ))?\s(.*))?")
# False matches of `_LINE`, such as the row `a.jpg,Player #1 kicks`, or the title `Batch #2 of 3`.
_NOT_A_NAME = re.compile(rf'^"|{SUFFIX_PATTERN}[,;| ]|[\s,;|]$')

logger = logging.getLogger(__name__)


def matches(text: str) -> bool:
    """Say whether the text starts like a token file, and not like a table with more columns."""
    lines = [line.strip() for line in text[:4096].split("\n") if line.strip()]
    first = _LINE.fullmatch(lines[0]) if lines else None
    if first is None or _NOT_A_NAME.search(first[1].rstrip() if "\t" in first[0] else first[1]):
        return False
    return not all(line.count("\t") > 1 for line in lines[: max(len(lines) - 1, 1)])


def file_matches(path: Path, encoding: str | None) -> bool:
    """Apply `matches` to the start of a file."""
    try:
        return matches("\n".join(first_lines(path, encoding)))
    except (OSError, UnicodeError):
        return True  # The full read will report the error.


def read(text: str, path: Path) -> list[Record]:
    """Read a token file's text and the split lists beside it."""
    captions, tags = collections.defaultdict(list), set()
    # str.splitlines would also break at separators that a caption may hold.
    for number, line in enumerate(text.split("\n"), 1):
        if match := _LINE.fullmatch(line.strip()):
            captions[match[1].rstrip()].append(_unquoted(match[3] or ""))
            tags.add(match[2] or "none")
        elif line.strip():
            raise DatasetError(f"{path}, line {number}, is not NAME#N<tab>caption: {line!r:.80}")
    if len(tags) > 1:
        logger.warning(
            "%s has the tags %.200s, and all are read. If they are languages, keep one's lines.",
            *(path, ", ".join(sorted(tags))),
        )
    splits = split_lists.read_flickr8k(path.parent)
    if not captions.keys() & splits.keys():
        records = [Record(n, n, None, without_blanks(captions[n])) for n in sorted(captions)]
        return fill_missing_splits(split_lists.apply(records, path.parent))
    return [
        Record(name, name, split, without_blanks(captions[name]))
        for name in sorted(captions.keys() | splits.keys())
        for split in splits.get(name, [None])
    ]


def _unquoted(caption: str) -> str:
    """Undo a spreadsheet's quoting. Flickr8k's captions have quotes, but never doubled ones."""
    is_quoted = re.search(r'""|\w, ', caption) and re.fullmatch(r'"(?:[^"]|"")*"', caption)
    return caption[1:-1].replace('""', '"') if is_quoted else caption
