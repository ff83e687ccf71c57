"""Detailed captions and keywords to train on, from an image's human references."""

import collections
import itertools
import re
from collections.abc import Iterable, Sequence

from mtsm.text.english import ARTICLES, LINKS, VAGUE

_MIN_WORDS, _MAX_SENTENCES = 28, 5


def words_of(caption: str) -> list[str]:
    """Return its words in lower case."""
    return re.findall(r"[a-z]+(?:-[a-z]+)?", caption.lower())


def nouns_in(captions: Iterable[str]) -> set[str]:
    """Return the words that often end a phrase which an article has begun. It needs no tagger."""
    uses, as_head, alone = (collections.Counter[str]() for _ in range(3))
    for words in map(words_of, captions):
        uses.update(words)
        for index, (word, after) in enumerate(itertools.pairwise([*words, "of"])):
            is_last = after in LINKS or after.endswith("ing")
            as_head[word] += is_last and bool(ARTICLES & set(words[max(index - 3, 0) : index]))
            alone[word] += is_last and words[index - 1] in ARTICLES
    # A verb or an adjective hardly ever stands alone after an article.
    found = {x for x, count in uses.items() if as_head[x] >= count / 5 and alone[x] >= count / 25}
    found -= VAGUE | LINKS | ARTICLES
    return found | {f"{noun}s" for noun in found} | {"people", "men", "women", "children"}


def keywords_of(references: Sequence[str], nouns: set[str]) -> list[str]:
    """Return up to ten nouns, the most shared first. Those of one reference only fill up to six."""
    counts = collections.Counter[str]()
    for words in map(words_of, references):
        for word in dict.fromkeys(x for x in words if x in nouns):
            forms = word.removesuffix("s"), f"{word}s"
            counts[next((form for form in forms if form in counts), word)] += 1
    ranked = enumerate(counts.most_common(10))
    return [word for rank, (word, count) in ranked if count > 1 or rank < 6]


def detailed_of(first: str, references: Sequence[str]) -> list[str]:
    """Follow a sentence with the references that add the most to it, and repeat the least."""
    chosen, left = [first], list(references)
    while left and len(chosen) < _MAX_SENTENCES and len(words_of(" ".join(chosen))) < _MIN_WORDS:
        said = set(words_of(" ".join(chosen)))
        content = [set(words_of(x)) - LINKS - ARTICLES for x in left]
        gains = [len(words - said) - len(words & said) / 2 for words in content]
        chosen.append(left.pop(gains.index(max(gains))))
    return chosen
