"""Captions that teach a model to use its hints. Most are its own, so that it keeps its style."""

import collections
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from style_targets import most_typical

from mtsm.concepts.recogniser import Recogniser
from mtsm.concepts.recognition import Noun, Recognition


class Lesson(NamedTuple):
    """What a model is told of an image, and what it should write: a sentence, then any details."""

    hints: tuple[str, ...]
    texts: tuple[str, ...]


def renamed(text: str, noun: Noun, name: str) -> str:
    """Return the text with another name in a noun's place, and with the article that fits it."""
    article = "n " if re.match("(?i)(?!uni|uk|eu)[aeiou]", name) else " "
    before = re.sub(r"\b([Aa])n? $", rf"\1{article}", text[: noun.start])
    return before + (name if before else name[0].upper() + name[1:]) + text[noun.end :]


def truest(seen: Recognition, texts: Sequence[str]) -> str:
    """Return the first text that names nothing twice, and nothing that the image does not show."""

    def faults(text: str) -> int:
        nouns = seen.nouns(text)
        repeats = len(nouns) - len({text[x.start : x.end] for x in nouns})
        return repeats + sum(x.support < 0.5 for x in nouns)

    return min(texts, key=faults)


class Teacher:
    """The lessons of one photo.

    Args:
        own: What the model writes when it is told nothing: a sentence, then any details.
        references: What people wrote.
    """

    def __init__(
        self,
        recogniser: Recogniser,
        embedding: np.ndarray,
        own: Sequence[str],
        references: Sequence[str],
    ) -> None:
        self.recogniser, self.own, self.references = recogniser, tuple(own), references
        self.seen, self.cosines = Recognition(recogniser, embedding), recogniser.vectors @ embedding

    def as_recognised(self) -> Lesson:
        """With the recogniser's hints: the caption's noun gives way to a more specific one."""
        hints = self.seen.hints
        if not hints or self._names(self.own[0], first := self.recogniser.names.index(hints[0])):
            return Lesson(hints, self.own)
        if (texts := self._with_name(self.recogniser.broader(first), first)) != self.own:
            return Lesson(hints, texts)
        agreeing = [text for text in self.references if self._names(text, first)]
        is_subject = 2 * len(agreeing) > len(self.references)
        return Lesson(hints, (most_typical(agreeing),) if is_subject else self.own)

    def with_rare_name(self, is_rare: np.ndarray) -> Lesson | None:
        """With a look-alike that training never names, which the model has to take on trust."""
        for noun in self._things(self.own[0]):
            parent = self.recogniser.parents[noun.concept]
            for top in noun.concept, parent if parent >= 0 else noun.concept:
                kinds = top + np.flatnonzero(is_rare[top : self.recogniser.ends[top]])
                if len(kinds := kinds[kinds != noun.concept]):
                    best = kinds[self.cosines[kinds].argmax()]
                    return self._told(best, self._with_name([noun.concept], best))
        return None

    def from_references(self, images_with: collections.Counter[int]) -> Lesson | None:
        """With the rarest thing that people saw and the model missed."""
        missed = [x for x in shared_things(self.seen, self.references) if not self._said(x)]
        if not missed:
            return None
        rarest = min(missed, key=images_with.__getitem__)
        name = self.recogniser.names[rarest]
        agreeing = [x for x in self.references if re.search(rf"(?i)\b{re.escape(name)}", x)]
        return self._told(rarest, (most_typical(agreeing),)) if agreeing else None

    def contradicted(self, chance: np.random.Generator) -> Lesson:
        """With a thing that is nothing like the picture, which the caption leaves out."""
        is_thing = [x.facet == "things" and not x.vague for x in self.recogniser.entries]
        is_unlike = self.cosines < np.median(self.cosines)
        return self._told(chance.choice(np.flatnonzero(is_unlike & is_thing)), self.own)

    def _told(self, thing: int, texts: tuple[str, ...]) -> Lesson:
        return Lesson((self.recogniser.names[thing], *self.seen.hints[1:]), texts)

    def _said(self, concept: int) -> bool:
        return self._names(self.own[0], concept)

    def _names(self, text: str, concept: int) -> bool:
        kinds = range(concept, self.recogniser.ends[concept])
        return any(noun.concept in kinds for noun in self.seen.nouns(text))

    def _things(self, text: str) -> list[Noun]:
        """Return the nouns of single things. Two dogs may be of two breeds."""
        entries = self.recogniser.entries
        nouns = (x for x in self.seen.nouns(text) if entries[x.concept].facet == "things")
        return [x for x in nouns if not re.search("[^su]s$", text[x.start : x.end])]

    def _with_name(self, concepts: Iterable[int], new: int) -> tuple[str, ...]:
        """Return its texts, with the new name wherever one of these concepts first stands."""
        texts, old = [], set(concepts)
        for text in self.own:
            noun = next((x for x in self._things(text) if x.concept in old), None)
            texts.append(renamed(text, noun, self.recogniser.names[new]) if noun else text)
        return tuple(texts)


def shared_things(seen: Recognition, references: Sequence[str]) -> list[int]:
    """Return the things that at least two references name."""
    entries = seen.recogniser.entries
    named = (x for text in references for x in {noun.concept for noun in seen.nouns(text)})
    counts = collections.Counter(x for x in named if entries[x].facet == "things")
    return [x for x, count in counts.items() if count > 1 and not entries[x].vague]
