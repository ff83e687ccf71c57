"""Captions to tokens and back. By default, the MTSM paper's: lower case and no punctuation."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from mtsm.settings.groups import TextSettings
from mtsm.utils.iteration import chunked

# On the side of a token where it has no space. Captions hold no control characters by then.
JOINER = "\b"
JOINT = f" ?{JOINER} ?"

_SPACES = r"[\p{Z}\p{Cc}]+"
# Flickr8k writes "man 's" and "is n't" apart. Joined, they match other data sets' words.
_SPLIT_CLITIC = r" ('(?:s|re|ve|ll|d|m)|n't)\b"
_JOINING = r"\x{200c}\x{200d}"  # Part of the spelling in Persian and in India's scripts.
_TO_WORDS = (
    (rf"[^\P{{Cf}}{_JOINING}]", ""),
    # NFKC takes Thai's and Lao's vowel "am" apart.
    ("\u0e4d\u0e32", "\u0e33"),
    ("\u0ecd\u0eb2", "\u0eb3"),
    (_SPLIT_CLITIC, r"\1"),
    ("['’]", ""),
    (r"[\p{P}\p{Z}\p{Cc}[:punct:]]", " "),
    (rf"(^| )[{_JOINING}\x{{fe00}}-\x{{fe0f}}]+", " "),
)
_CHARACTER = r"\PM\pM*|\pM+"
_LETTER = rf"[\pL\pN\pM{_JOINING}]"
_PIECE = rf"{_LETTER}+(?:[-./'’]{_LETTER}+|[,:]\pN{_LETTER}*)*|[^ ]\pM*"  # USB-C, 12.5 and 1,000


def tokenize(captions: Iterable[str], settings: TextSettings | None = None) -> Iterator[list[str]]:
    """Yield each caption's tokens: words, or with `settings.characters` characters and spaces."""
    # Decoding needs none of this, so a process that only captions never pays for the import.
    import tensorflow as tf
    import tensorflow_text

    settings = settings or TextSettings()
    for chunk in chunked(captions, 10_000):
        text = tensorflow_text.normalize_utf8(
            _tensor(chunk), "NFC" if settings.verbatim else "NFKC"
        )
        if not settings.verbatim:
            # TensorFlow's own goes through ICU, whose result depends on the locale.
            text = _tensor([line.decode().lower() for line in text.numpy()])
            for pattern, replacement in _TO_WORDS:
                text = tf.strings.regex_replace(text, pattern, replacement)
        text = tf.strings.strip(tf.strings.regex_replace(text, _SPACES, " "))
        if settings.characters or settings.verbatim:
            pattern = _CHARACTER if settings.characters else _PIECE
            for line in tf.strings.regex_replace(text, pattern, "\\0\n").numpy():
                pieces = line.decode().split("\n")[:-1]
                yield pieces if settings.characters else _with_joiners(pieces)
        else:
            yield from ([word.decode() for word in line.split()] for line in text.numpy())


def detokenize(tokens: Iterable[str], settings: TextSettings) -> str:
    """Return the text of some tokens."""
    return re.sub(JOINT, "", separator(settings).join(tokens)).strip(" ")


def separator(settings: TextSettings) -> str:
    """Return the separator between two tokens."""
    return "" if settings.characters else " "


def fold(words: list[str]) -> list[str]:
    """Return the words case-folded, which makes "ss" of "ß" and drops what is invisible."""
    import tensorflow_text

    return [word.decode() for word in tensorflow_text.case_fold_utf8(_tensor(words)).numpy()]


def _tensor(texts: list[str]) -> Any:
    import tensorflow as tf

    return tf.constant([text.encode(errors="replace") for text in texts], tf.string)


def _with_joiners(pieces: list[str]) -> list[str]:
    """Mark each missing space on the punctuation, so that a word is one token wherever it is."""
    tokens: list[str] = []
    for piece in pieces:
        if piece.startswith(" ") or not tokens:
            tokens.append(piece.lstrip(" "))
        elif piece[0].isalnum():
            tokens[-1] += JOINER
            tokens.append(piece)
        else:
            tokens.append(JOINER + piece)
    return tokens
