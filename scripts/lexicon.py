"""Nouns, compounds and synonyms, found from how a data set's captions use them, with no tagger."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence

from mtsm.text.english import ARTICLES, LINKS

_VAGUE_TEXT = (
    "group couple picture photo image view front side top middle background bunch lot pair close "
    "piece area other one set end edge back number variety air distance foreground scene object "
    "objects item items pile collection something it them him"
)
VAGUE = set(_VAGUE_TEXT.split())
_MIN_USES = 4


def words_of(caption: str) -> list[str]:
    """Return its words in lower case."""
    return re.findall(r"[a-z]+(?:-[a-z]+)?", caption.lower())


def stem(noun: str) -> str:
    """Return what a noun and its regular plural share."""
    return noun.removesuffix("s").removesuffix("e")


class Lexicon:
    """It is made from each image's captions."""

    def __init__(self, images: Sequence[Sequence[str]]) -> None:
        captions = [words_of(caption) for own in images for caption in own]
        self._nouns = _nouns(captions)
        self.images_with = Counter[str]()
        self._compounds = _compounds(captions, self._nouns)
        self._in_image, self._in_caption = Counter[frozenset[str]](), Counter[frozenset[str]]()
        for own in images:
            named = [set(map(stem, self.nouns_in(caption))) for caption in own]
            self.images_with.update(set().union(*named))
            self._in_image.update(_pairs(set().union(*named)))
            self._in_caption.update(set().union(*map(_pairs, named)))

    def nouns_in(self, text: str) -> list[str]:
        """Return them in order, with "hot dog" as one."""
        words, found = words_of(text), []
        for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False):
            if word in self._nouns and (word, stem(after)) not in self._compounds:
                is_compound = (before, stem(word)) in self._compounds
                found.append(f"{before} {word}" if is_compound else word)
        return found

    def are_synonyms(self, one: str, other: str) -> bool:
        """Synonyms are said of the same images, but hardly ever in the same caption."""
        pair = frozenset(map(stem, (one, other)))
        if set(map(stem, one.split())) & set(map(stem, other.split())):
            return True
        return self._in_image[pair] >= max(_MIN_USES, 4 * self._in_caption[pair])


def _nouns(captions: Sequence[list[str]]) -> set[str]:
    """Return the words that often end a phrase which an article has begun."""
    uses, as_head, alone = (Counter[str]() for _ in range(3))
    for words in captions:
        uses.update(words)
        for index, (word, after) in enumerate(itertools.pairwise([*words, "of"])):
            is_last = after in LINKS or after.endswith("ing")
            as_head[word] += is_last and bool(ARTICLES & set(words[max(index - 3, 0) : index]))
            alone[word] += is_last and words[index - 1] in ARTICLES
    # A verb or an adjective hardly ever stands alone after an article.
    found = {x for x, count in uses.items() if as_head[x] >= count / 5 and alone[x] >= count / 25}
    # Nor does "hydrant". It ends its phrases, and is no verb's form.
    heads = {x for x, count in uses.items() if as_head[x] >= max(count / 2, _MIN_USES)}
    verbs = {x for x in heads if {f"{x}ing", f"{x}{x[-1]}ing", f"{x[:-1]}ing"} & uses.keys()}
    found |= {x for x in heads - verbs if not re.search("^wh(o|ilst)$|(ing|ed|s|own)$", x)}
    found -= VAGUE | LINKS | ARTICLES
    found |= {f"{noun}s" for noun in found} | {"people", "men", "women", "children"}
    # The plural of "run" is mostly a verb, which follows its subject.
    pairs = (pair for words in captions for pair in itertools.pairwise(words))
    after_noun = Counter(word for before, word in pairs if before in found)
    return {x for x in found if not x.endswith(("s", "ing")) or after_noun[x] <= uses[x] / 2}


def _compounds(captions: Sequence[list[str]], nouns: set[str]) -> set[tuple[str, str]]:
    """Return each word and the stem of the noun that follows a third of its uses."""
    uses = Counter(itertools.chain.from_iterable(captions))
    pairs = Counter(
        (word, stem(noun))
        for words in captions
        for word, noun in itertools.pairwise(words)
        if noun in nouns and word not in LINKS | ARTICLES
    )
    return {pair for pair, count in pairs.items() if count >= max(_MIN_USES, uses[pair[0]] / 3)}


def _pairs(nouns: set[str]) -> set[frozenset[str]]:
    return set(map(frozenset, itertools.combinations(nouns, 2)))
