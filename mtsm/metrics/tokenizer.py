"""An approximation of COCO's Java tokeniser: for validation, other scripts, and without Java."""

import functools
import re
import unicodedata

# Python's \w leaves out combining marks, which are part of a word in many scripts.
_MARKS = "".join(c for c in map(chr, range(0x20000)) if unicodedata.category(c)[0] == "M")
_TOKEN = re.compile(
    r"""
      \d+(?:[.,:]\d+)+            # 3.5, 1,000, 10:30
    | (?:[a-z]\.){2,}             # u.s.
    | \w+?(?=n't\b) | n't\b       # is n't
    | '(?:s|re|ve|ll|d|m)\b       # man 's
    | \b[od]'\w\w+                # o'clock
    | LETTER+(?:[-/]LETTER+)*     # t-shirt, and/or
    | [^\w\s.,:;!?'"`\-–—…“”]     # Any other symbol stands alone; punctuation goes.
    """.replace("LETTER", rf"[\w{_MARKS}]"),
    re.VERBOSE,
)
_CHARACTER = re.compile(f".[{_MARKS}]*")
# COCO's own list of punctuation misses the brackets, once they are in lower case.
_BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}


def tokenize(caption: str) -> str:
    """Return the caption's tokens, lower case and joined by spaces, by Penn Treebank rules."""
    text = re.sub("[‘’]", "'", caption.lower()).replace("cannot", "can not")
    text = text if text.isascii() else "".join(map(_without_foreign_punctuation, text))
    return " ".join(_BRACKETS.get(token, token) for token in _TOKEN.findall(text))


@functools.cache
def _without_foreign_punctuation(character: str) -> str:
    """Drop marks such as । and ،, and the invisible joiners, which would count as words."""
    category = unicodedata.category(character)
    if category == "Cf":
        return " " if character == "\u200b" else ""
    return " " if category[0] == "P" and not character.isascii() else character


def split_characters(caption: str) -> str:
    """Return the caption's characters with their marks, without punctuation, joined by spaces."""
    text = unicodedata.normalize("NFKC", caption).lower()
    kept = "".join(c for c in text if unicodedata.category(c)[0] not in "PZC")
    return " ".join(_CHARACTER.findall(kept))
