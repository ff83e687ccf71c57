"""Dropping the sentences of a detailed caption that invent an object, or introduce one twice."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator

from mtsm.concepts.recognition import Recognition
from mtsm.inference.caption import Candidate, Caption
from mtsm.runtimes.runtime import DOUBTFUL_BELOW, Attention

# A later sentence is optional, so a new noun needs more support than it takes not to be underlined.
KEPT_FROM = 0.85

_SENTENCE = re.compile(r"""(?:"[^"]*"|.)+?(?:(?<=[.!?])|(?<=[.!?]")|$)(?= [A-Z]|$)""")
_INTRODUCED = re.compile(r"\b(?:an?|also) (?:\w+ )?$", re.IGNORECASE)


def pruned(caption: Caption, recognition: Recognition, typed: int = 0) -> Caption:
    """Return the caption, its words, its attention and its candidates without those sentences.

    Its first `typed` characters are the user's prefix, and stay.
    """

    def is_kept(text: str) -> list[bool]:
        return list(_kept_characters(text, recognition, typed))

    def shortened(text: str) -> str:
        return "".join(itertools.compress(text, is_kept(text)))

    kept, attention = is_kept(caption.text), caption.attention
    words = itertools.compress(
        caption.words, _kept_parts(kept, (f"{x.text} " for x in caption.words))
    )
    if attention is not None:
        rows = _kept_parts(kept, attention.words)
        attention = Attention(
            tuple(itertools.compress(attention.words, rows)), attention.weights[rows]
        )
    candidates: dict[str, Candidate] = {}  # Beams may differ only in what is dropped.
    for one in caption.candidates:
        candidates.setdefault(text := shortened(one.text), one._replace(text=text))
    return dataclasses.replace(
        caption,
        text=shortened(caption.text),
        candidates=tuple(candidates.values()),
        words=tuple(words),
        attention=attention,
    )


def _kept_characters(text: str, recognition: Recognition, typed: int) -> Iterator[bool]:
    """A sentence goes with the space before it. The first always stays."""
    named: set[int] = set()
    for found in _SENTENCE.finditer(text):
        nouns = recognition.nouns(sentence := found[0])
        is_invented = any(
            x.support < (DOUBTFUL_BELOW if x.concept in named else KEPT_FROM) for x in nouns
        )
        is_repeat = any(
            noun.concept in named and _INTRODUCED.search(sentence[: noun.start]) for noun in nouns
        )
        if is_kept := found.start() < max(typed, 1) or not (is_invented or is_repeat):
            named.update(noun.concept for noun in nouns)
        yield from [is_kept] * len(sentence)


def _kept_parts(kept: list[bool], parts: Iterable[str]) -> list[bool]:
    """Say of each part of a text whether its first character stays."""
    *starts, _ = itertools.accumulate(map(len, parts), initial=0)
    return [kept[min(start, len(kept) - 1)] for start in starts]
