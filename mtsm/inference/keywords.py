"""An image's keywords: the nouns of its caption, and then those that the model lists."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, Self

from mtsm.runtimes.runtime import Hypothesis, Word
from mtsm.settings.groups import DecodeSettings
from mtsm.text.english import ARTICLES, LINKS, VAGUE

MAX_KEYWORDS = 10
_KEYWORD_TOKENS = 48
_BEFORE_NOUNS = ARTICLES | {"of", "with"}
_COLOURS = {"black", "white", "brown", "red", "blue", "green", "yellow", "gray", "pink", "purple"}


class Keyword(str):
    """A keyword, with the `probability` that its first word had where the model wrote it."""

    probability = 0.0

    @classmethod
    def of(cls, text: str, probability: float) -> Self:
        """Return the text with its probability."""
        keyword = cls(text)
        keyword.probability = probability
        return keyword


def keyword_settings(decoding: DecodeSettings) -> dict[str, Any]:
    """Return the changes for the search for keywords. It is greedy, so the surest come first."""
    unset = decoding.model_dump(include={"temperature", "top_k", "top_p", "prompt"})
    return {name: "none" for name, value in unset.items() if value is not None} | {
        "style": "keywords",
        "avoid": decoding.avoid,
        "learnt_styles": decoding.learnt_styles,
        "beam_size": 1,
        "num_captions": 1,
        "min_length": 1,
        "max_length": _KEYWORD_TOKENS,
    }


def keywords_in(listed: Hypothesis, caption: Sequence[Word] = ()) -> list[str]:
    """Return each once, in lower case. The caption's come first: its beams make it the surer."""
    chances = {x.text.lower().strip(",."): x.probability for x in reversed(listed.words)}
    items = (
        x.strip(" .") for x in listed.text.lower().split(",")[: -1 if listed.truncated else None]
    )
    others = (Keyword.of(item, chances.get(item.split()[0], 0.0)) for item in items if item)
    keywords: list[str] = []
    for item in *_nouns(caption), *others:
        if not any({item, f"{item}s"} & {other, f"{other}s"} for other in keywords):
            keywords.append(item)
    return keywords[:MAX_KEYWORDS]


def _nouns(words: Sequence[Word]) -> Iterator[Keyword]:
    """Yield the last word of each phrase that an article begins, in the first sentence."""
    texts, is_in_phrase = [word.text.lower() for word in words], False
    for word, (text, after) in zip(words, itertools.pairwise([*texts, "of"]), strict=True):
        if text[0] == '"':
            return
        noun, is_link = text.rstrip(",."), text in LINKS or text in _BEFORE_NOUNS
        is_last = noun != text or after in LINKS or after.endswith("ing") or after == "and"
        is_last &= noun not in _COLOURS  # As in "a black and white cat".
        if is_in_phrase and is_last and not is_link:
            if noun not in VAGUE and re.fullmatch(r"[a-z-]{2,}", noun):
                yield Keyword.of(noun, word.probability)
            is_in_phrase = text.endswith(",")
        elif is_link:
            is_in_phrase = text in _BEFORE_NOUNS
        if text.endswith("."):
            return
