"""Words to keep out of a search, however the tokens spell them."""

import functools
import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from mtsm.text.pieces import ends_in_a_word, is_letter, pieces_of
from mtsm.text.tokenizer import Tokenizer


class Avoided(NamedTuple):
    """An automaton over tokens. A state is the beginning of a word that the text ends in.

    Attributes:
        next_states: (states, vocabulary). A caption begins in state 1.
        is_banned: (states, vocabulary), true for a token that would complete a word.
    """

    next_states: Any
    is_banned: Any


@functools.lru_cache(maxsize=4)
def encode_avoided(words: tuple[str, ...], tokenizer: Tokenizer) -> Avoided:
    """Return the automaton for these words and their plurals, in any case."""
    patterns = _patterns(words)
    beginnings = {pattern[:end] for pattern in patterns for end in range(len(pattern) + 1)}
    states = ["", " ", *sorted(beginnings - {"", " "})]
    numbers = {state: number for number, state in enumerate(states)}
    alphabet = {letter: number for number, letter in enumerate({" ", *"".join(patterns)})}

    def after(state: str, letter: str) -> int:
        text = (state + letter).replace("  ", " ")
        return next(numbers[text[i:]] for i in range(len(text) + 1) if text[i:] in numbers)

    # The last column is for any other letter.
    by_letter = np.array([[*(after(x, letter) for letter in alphabet), 0] for x in states], "i4")
    is_whole = np.array([state.endswith(tuple(patterns)) for state in states])
    # A token with no text holds some bytes of a character.
    texts = [_plain(text) or "\0" for text in pieces_of(tokenizer).texts]
    next_states = np.arange(len(states), dtype="i4")[:, None].repeat(len(texts), axis=1)
    is_banned, tokens = np.zeros(next_states.shape, bool), range(len(texts))
    for place in itertools.count():
        if not (tokens := [token for token in tokens if place < len(texts[token])]):  # type: ignore[assignment]
            break
        letters = [alphabet.get(texts[token][place], -1) for token in tokens]
        next_states[:, tokens] = reached = by_letter[next_states[:, tokens], letters]
        is_banned[:, tokens] |= is_whole[reached]
    # A word is banned as it is spelt, or the search would have to add an ending to it.
    is_banned |= is_whole[by_letter[next_states, alphabet[" "]]]
    special = list(tokenizer.special_ids.all)
    next_states[:, special], is_banned[:, special] = 1, False
    return Avoided(next_states, is_banned)


def _patterns(words: Iterable[str]) -> set[str]:
    import inflect  # It takes a second.

    plain, english = {" ".join(_plain(word).split()) for word in words}, inflect.engine()
    forms = {x for word in plain for x in (word, f"{word}s", english.plural_noun(word))}
    return {f" {form} " if ends_in_a_word(form) else form for form in forms}


def _plain(text: str) -> str:
    return "".join(letter if is_letter(letter) else " " for letter in text.casefold())
