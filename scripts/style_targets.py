"""Detailed captions and keywords to train on, checked against an image's human references."""

import collections
import itertools
import re
from collections.abc import Iterable, Sequence

from mtsm.text.english import ARTICLES, LINKS, VAGUE

_MIN_WORDS, _MAX_SENTENCES = 28, 5
_PEOPLE = "person people man men woman women boy girl child children player"
# References seldom name these, so their silence is no evidence.
_UNSAID = (
    "area background body camera center close-up clouds color colors day eyes face field floor "
    "foreground frame front fur grass ground hair hand hands head image items jacket leaves left "
    "legs light middle mouth objects outdoor pants pattern photo right road room scene setting "
    "shirt shorts side sky street surface top trees view wall walls water wood"
)
_OPENING = r"^(The|This) (image|photo\w*) (depicts|shows|features|showcases|captures|displays|is) "
_CLAUSE_END = r", (?=which|with|including|while|and (?:it|the)|possibly|likely|\w+ing )|\.$"
_GUESS = (
    r"\b(suggest|indicat|appear|seem|likely|possibl|might|may|could|creat|add|giv|allow|provid|"
    r"focus|focal|making|showcas|atmosphere|aesthetic|overall|typical)\w*"
)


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


def detailed_of(text: str, references: Sequence[str], nouns: set[str], opening: str) -> str | None:
    """Return a model's text up to each guess, and each object that no reference names.

    `opening` stands in for a first sentence that is lost. If too little is left, return None.
    """
    known, people = set(words_of(" ".join([*references, _UNSAID]))), set(_PEOPLE.split())
    known |= people if known & people else set()

    def holds(clauses: str) -> bool:
        named = (x for x in words_of(clauses) if x in nouns)
        is_known = all({x, f"{x}s", x.removesuffix("s")} & known for x in named)
        return is_known and not re.search(rf'{_GUESS}|["*#:]|\bimage\b', clauses)

    kept: list[str] = []
    for whole in re.findall(r"[A-Z][^.]*\.(?= |$)", text):
        sentence = re.sub(_OPENING, "", whole)
        starts = (sentence[: end.start()] for end in re.finditer(_CLAUSE_END, sentence))
        sentence = max(filter(holds, starts), key=len, default="")
        new = set(words_of(sentence)) - LINKS - ARTICLES - set(words_of(" ".join(kept)))
        if len(new) > 2:
            kept.append(f"{sentence[0].upper()}{sentence[1:]}.")
        kept = kept or [opening]
    text = " ".join(kept[:_MAX_SENTENCES])
    return text if len(words_of(text)) >= _MIN_WORDS else None
