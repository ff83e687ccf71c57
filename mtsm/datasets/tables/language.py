"""Whether a column's values are language at all, and whether its lists hold captions or words."""

import re
from collections.abc import Callable, Sequence

from mtsm.datasets.cleaning import Cleaner
from mtsm.datasets.tables.cells import captions_in, lists_in
from mtsm.utils.scripts import is_unspaced

_MIN_WORDS = 3  # Shorter lists are likelier to be one-word captions.
# A space, Khmer's invisible one, Tibetan's tsheg, or more Han than most words have.
_PHRASE = re.compile("[ \u200b\u0f0b]|[\u3400-\u9fff]{3}")
_MACHINE_TEXT = re.compile(
    r"""(?xi)
    [a-z][a-z0-9+]*://.* | www\.\S+ | [\w-]+(?:\.[a-z]{2,})+/\S* | data:\w+/\S+  # An address
    | [^\s@]+@[^\s@]+\.\w+  # An e-mail address
    | (?:~?/|[a-z]:\\).*\.\w{2,4} | \S+\.(?:txt|json|xml|npy|wav|mp[34]|jpe?g|png|webp)  # A file
    | [0-9a-f-]{16,}  # A hash or a UUID
    | \[?\s*\{\s*["'].*  # A printed object
    """,
    re.DOTALL,
)


def is_mostly(test: Callable[[str], object], values: Sequence[str]) -> bool:
    """Say whether more than half of the values pass the test."""
    return 2 * sum(map(bool, map(test, values))) > len(values)


def is_machine_text(cell: str) -> bool:
    """Say whether it is an address, a file's name, a hash or a printed object."""
    return any(map(_MACHINE_TEXT.fullmatch, Cleaner()(captions_in(cell)[:1])[:1]))


def is_code(cell: str) -> bool:
    """Say whether it has no letter, or is one run of ASCII with a digit or an underscore."""
    return any(
        not any(map(str.isalpha, text)) or re.fullmatch(r"(?=.*[\d_])[!-~]+", text)
        for text in captions_in(cell)[:1]
    )


def is_sentence(cell: str) -> bool:
    """Say whether it has several words, or is in a script that may not part them."""
    return " " in cell or not cell.isascii()


def has_lists_of_words(cells: Sequence[str]) -> bool:
    """Say whether most of the cells' lists are one caption each, split into its words."""
    lists = [items for cell in cells for items in lists_in(cell) or ()]
    are_words = [
        len(items) >= _MIN_WORDS
        and 3 * sum(bool(_PHRASE.search(x.strip())) or is_unspaced(x) for x in items) < len(items)
        and not all(item.endswith((".", "。")) for item in items)
        for items in lists
    ]
    return 2 * sum(are_words) > len(lists)
