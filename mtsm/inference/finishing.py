"""What happens to a caption's text after the search."""

import dataclasses
import itertools

import numpy as np

from mtsm.inference.caption import Candidate, Caption
from mtsm.runtimes.runtime import Attention, Generated, Hypothesis, Word
from mtsm.text.sentences import whole_sentences


def at_whole_sentences(found: Generated) -> Generated | None:
    """Shorten the hypotheses that were cut off. If the best has no whole sentence, return None."""
    best, *others = map(_shortened, found.hypotheses)
    return found._replace(hypotheses=[best, *filter(None, others)]) if best else None


def within(attention: Attention, text: str) -> Attention:
    """Return the attention of the tokens that are left in a shortened text."""
    starts = itertools.accumulate(map(len, attention.words[:-1]), initial=0)
    words = [
        text[start : start + len(x)] for start, x in zip(starts, attention.words, strict=False)
    ]
    while "".join(attention.words) != text and words and not words[-1]:
        words.pop()
    return Attention(tuple(words), attention.weights[: len(words)])


def prepended(caption: Caption, text: str | None) -> Caption:
    """Put text, and a space, before each candidate. The model did not choose it, so it is sure."""
    if not (text and text.strip()):
        return caption
    text, attention = f"{text.strip()} ", caption.attention
    if attention is not None:
        everywhere = np.full((1, len(caption.regions)), 1 / len(caption.regions), np.float32)
        attention = Attention((text, *attention.words), np.vstack([everywhere, attention.weights]))
    return dataclasses.replace(
        caption,
        text=text + caption.text,
        candidates=tuple(Candidate(text + one.text, one.score) for one in caption.candidates),
        words=caption.words and (*(Word(word, 1.0) for word in text.split()), *caption.words),
        attention=attention,
    )


def _shortened(found: Hypothesis) -> Hypothesis | None:
    if not found.truncated:
        return found if found.text else None
    text = whole_sentences(found.text)
    return found._replace(text=text, words=found.words[: len(text.split(" "))]) if text else None
