"""A caption's first words, as a user gives them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mtsm.errors import SettingsError
from mtsm.text.pieces import ends_in_a_word, pieces_of
from mtsm.text.tokenizer import MAX_TOKEN_CHARACTERS, Tokenizer


class Prefixes(NamedTuple):
    """Each image's prefix, as the search takes it.

    Attributes:
        token_ids: (images, length), padded.
        lengths: (images,).
        next_tokens: (images, vocabulary), true for a token that leaves the last word whole.
        word_tokens: (vocabulary,), true for one that is a word or a part of one.
    """

    token_ids: Any
    lengths: Any
    next_tokens: Any
    word_tokens: Any


def one_for_each(given: str | Sequence[str], images: int, name: str = "prefix") -> list[str]:
    """Return each image's prefix or prompt, from one text or from one an image."""
    texts = [given] * images if isinstance(given, str) else list(given)
    if len(texts) != images or not all(isinstance(text, str) for text in texts):
        raise SettingsError(f"`{name}` is one text, or one text for each of the {images} images.")
    return texts


def encode_prefixes(texts: Sequence[str], tokenizer: Tokenizer, max_length: int) -> Prefixes:
    """Encode prefixes that leave room for another word within `max_length` tokens."""
    pieces = pieces_of(tokenizer)
    limit = MAX_TOKEN_CHARACTERS * max_length
    rows = list(tokenizer.to_ids(text[:limit] for text in texts))
    next_tokens = np.ones((len(texts), len(tokenizer)), bool)
    for index, text in enumerate(texts):
        if not text.strip():
            rows[index] = []
        elif ends_in_a_word(text.strip()):
            next_tokens[index] = ~pieces.joins_word
        if len(rows[index]) >= max_length or len(text) > limit:
            raise SettingsError(
                f"The prefix leaves no room for a word within {max_length} tokens. Shorten it, or "
                "raise decode.max_length."
            )
    width, pad_id = max(1, *map(len, rows)), tokenizer.special_ids.pad
    token_ids = np.array([row + [pad_id] * (width - len(row)) for row in rows], np.int32)
    return Prefixes(
        token_ids, np.array(list(map(len, rows)), np.int32), next_tokens, pieces.is_word
    )


def as_typed(prefix: str) -> str:
    """Return a prefix as a caption begins with it."""
    return " ".join(prefix.split())


def spell(token_ids: Sequence[int], prefix: str, tokenizer: Tokenizer) -> list[str]:
    """Return each token's text, with the prefix as typed: a vocabulary may lack its words."""
    parts = tokenizer.spell(token_ids)
    if not prefix.strip():
        return parts
    count, typed = len(next(iter(tokenizer.to_ids([prefix])))), as_typed(prefix)
    if "".join(parts[:count]) == typed:
        return parts
    if not count:  # Punctuation, which the vocabulary drops.
        return [f"{typed} {''.join(parts[:1])}".strip(), *parts[1:]]
    words = [f" {word}" if index else word for index, word in enumerate(typed.split(" "))]
    own = words if len(words) == count else [""] * (count - 1) + [typed]
    return own + parts[count:]
