"""What each image's captions are split into, which depends on their script."""

import enum
import re
import unicodedata
from collections.abc import Sequence

from mtsm.utils.scripts import UNSPACED_LETTER, is_unspaced

_MIN_WORDS = 4  # BLEU-4 needs as many.
_MAX_WORD_LETTERS = 6  # On average. Thai puts spaces between phrases.


class Unit(enum.Enum):
    """How captions are tokenised."""

    LATIN_WORDS = enum.auto()  # By COCO's tokeniser, where there is Java.
    OTHER_WORDS = enum.auto()  # COCO's tokeniser deletes many scripts' vowel signs.
    CHARACTERS = enum.auto()


def choose_units(groups: Sequence[Sequence[str]]) -> list[Unit]:
    """Return the unit for each group of a caption and its references.

    A script without spaces is scored by characters, unless both sides have been split into words.
    """
    candidates = {
        i
        for i, group in enumerate(groups)
        if any(map(_is_in_unspaced_script, (group[:1], group[1:])))
    }
    captions = [groups[index][0] for index in candidates]
    references = [text for index in candidates for text in groups[index][1:]]
    by_character = candidates if _run_together(captions) or _run_together(references) else set()
    return [
        Unit.CHARACTERS if index in by_character else _word_unit(" ".join(group[1:]))
        for index, group in enumerate(groups)
    ]


def _is_in_unspaced_script(texts: Sequence[str]) -> bool:
    rest, count = UNSPACED_LETTER.subn("", " ".join(texts))
    return count > 2 * len(re.findall(r"[^\W\d]\S*", rest))  # Not English that quotes a sign.


def _run_together(texts: Sequence[str]) -> bool:
    def has_no_words(text: str) -> bool:
        count = len(text.split())
        has_phrases = len(UNSPACED_LETTER.findall(text)) > _MAX_WORD_LETTERS * count
        return count < _MIN_WORDS or has_phrases or is_unspaced(text)

    return 2 * sum(map(has_no_words, texts)) >= len(texts) > 0


def _word_unit(text: str) -> Unit:
    if text.isascii():
        return Unit.LATIN_WORDS
    names = [unicodedata.name(c, "") for c in text if unicodedata.category(c)[0] in "LM"]
    has_marks = any(unicodedata.category(c) in ("Mn", "Mc") and c != "\ufe0f" for c in text)
    is_latin = 2 * sum(name.startswith("LATIN") for name in names) > len(names)
    return Unit.LATIN_WORDS if is_latin and not has_marks else Unit.OTHER_WORDS
