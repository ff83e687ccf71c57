"""The text that each token adds to a caption, and where its words begin and end."""

import functools
import unicodedata
from typing import NamedTuple

import numpy as np

from mtsm.text.tokenizer import Tokenizer

_UNSPACED_SCRIPTS = "CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR"


class Pieces(NamedTuple):
    """For each token."""

    texts: list[str]
    is_word: np.ndarray
    joins_word: np.ndarray  # With no space or punctuation before it.


@functools.lru_cache(maxsize=2)
def pieces_of(tokenizer: Tokenizer) -> Pieces:
    """Sort the tokens by the text that each adds between two others."""
    special = set(tokenizer.special_ids.all)
    ids = [index for index in range(len(tokenizer)) if index not in special]
    other = next((index for index in ids if tokenizer.to_text([index]).isalnum()), ids[0])
    start, pair = len(tokenizer.to_text([other])), len(tokenizer.to_text([other, other]))
    texts = [""] * len(tokenizer)
    for index in ids:
        text = tokenizer.to_text([other, index, other])
        texts[index] = text[start : len(text) - (pair - start)]
    # A token with no text of its own holds some bytes of a character.
    is_word = [not text or any(map(is_letter, text)) for text in texts]
    joins_word = [not text or is_letter(text[0]) for text in texts]
    is_text = ~np.isin(np.arange(len(texts)), list(special))
    return Pieces(texts, is_text & np.array(is_word), is_text & np.array(joins_word))


def is_letter(character: str) -> bool:
    """Say whether it can be a part of a word."""
    return unicodedata.category(character)[0] in "LMN"


def ends_in_a_word(text: str) -> bool:
    """Say whether a letter after the text would change its last word, as in a spaced script."""
    return is_letter(text[-1]) and not unicodedata.name(text[-1], "").startswith(_UNSPACED_SCRIPTS)
