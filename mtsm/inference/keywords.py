"""An image's keywords: the nouns of its caption, of its other beams, and of the model's list."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from mtsm.runtimes.runtime import Hypothesis, Word
from mtsm.settings.groups import DecodeSettings, Off
from mtsm.text.english import ARTICLES, LINKS, VAGUE, VERBS

MAX_KEYWORDS = 10
_KEYWORD_TOKENS = 48
_BEFORE_VERBS = {"is", "are", "to", "that", "while", "as"}
_COLOURS = {"black", "white", "brown", "red", "blue", "green", "yellow", "gray", "pink", "purple"}
_COUNTS = {"another", "other", "many", "several", "different", "four", "five", "six"}
# A noun that the word before all but forces is one name with it: a hot dog is no dog.
_COMPOUND_ABOVE = 0.65


class _Keyword(NamedTuple):
    text: str
    probability: float  # That its first word had, where the model wrote it.


def keyword_settings(decoding: DecodeSettings) -> dict[str, Any]:
    """Return the changes for the search for keywords. It is greedy, so the surest come first."""
    unset = decoding.model_dump(include={"temperature", "top_k", "top_p", "prompt"})
    return {name: Off.OFF for name, value in unset.items() if value is not None} | {
        "style": "keywords",
        "avoid": decoding.avoid,
        "learnt_styles": decoding.learnt_styles,
        "beam_size": 1,
        "num_captions": 1,
        "min_length": 1,
        "max_length": _KEYWORD_TOKENS,
    }


def keywords_in(listed: Hypothesis, beams: Sequence[Hypothesis] = ()) -> dict[str, float]:
    """Return each with its probability: the caption's nouns, and then the likeliest others."""
    found = [list(_nouns(x.words, math.exp(min(x.score - beams[0].score, 0)))) for x in beams]
    others = sorted(itertools.chain(_items(listed), *found[1:]), key=lambda x: -x.probability)
    keywords: dict[str, float] = {}
    for item, probability in itertools.chain(*found[:1], others):
        if len(keywords) < MAX_KEYWORDS and not any(_is_in(item, other) for other in keywords):
            keywords[item] = probability
    return keywords


def _is_in(item: str, other: str) -> bool:
    """Whether it is the other, or the other's last word, in either number."""
    forms = item, f"{item}s", f"{item}es", item.removesuffix("s"), item.removesuffix("es")
    return any(f" {other}".endswith(f" {form}") for form in forms)


def _items(listed: Hypothesis) -> Iterator[_Keyword]:
    chances = {x.text.lower().strip(",."): x.probability for x in reversed(listed.words)}
    for item in listed.text.lower().split(",")[: -1 if listed.truncated else None]:
        if (item := item.strip(" .")) and item not in VAGUE:
            yield _Keyword(item, chances.get(item.split()[0], 0.0))


def _nouns(words: Sequence[Word], weight: float) -> Iterator[_Keyword]:
    """Yield the end of each noun phrase in the first sentence, up to a quotation."""
    texts = [word.text.lower() for word in words]
    phrase: list[Word] | None = []  # Its words so far, without the article. None is outside one.
    for word, (text, after) in zip(words, itertools.pairwise([*texts, "of"]), strict=True):
        noun = text.rstrip(",.")
        verb_follows = after.endswith("ing") or after in VERBS
        if text[0] == '"':
            return
        if noun in LINKS | ARTICLES:
            phrase = None if noun in _BEFORE_VERBS else []
        elif noun == "and":  # It goes on with a list of nouns, or of colours.
            phrase = None if verb_follows else []
        elif phrase is not None:
            is_last = noun != text or after in LINKS | ARTICLES | {"and", "says"}
            is_last |= verb_follows and noun not in _COLOURS | _COUNTS
            if is_last:
                yield from _named(phrase, word, weight)
                phrase = [] if text.endswith(",") else None
            elif noun not in _COLOURS | _COUNTS:
                phrase.append(word)
        if text.endswith("."):
            return


def _named(before: Sequence[Word], head: Word, weight: float) -> Iterator[_Keyword]:
    words = [*before[-1:], head] if head.probability > _COMPOUND_ABOVE else [head]
    name = " ".join(word.text for word in words).lower().rstrip(",.")
    if name not in VAGUE | _COLOURS and re.fullmatch(r"[a-z -]{2,}", name):
        yield _Keyword(name, weight * words[0].probability)
