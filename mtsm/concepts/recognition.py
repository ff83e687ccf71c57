"""What the recogniser makes of one image: its hints, its concepts, and the support of a noun."""

from collections.abc import Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from mtsm.concepts.nouns import find_nouns, form_of
from mtsm.concepts.recogniser import Recogniser
from mtsm.concepts.vocabulary import broader_terms

SURE_FROM, LISTED_FROM = 0.6, 0.2
MAX_CONCEPTS = 20


class Concept(TypedDict):
    """A name, and the probability that the image shows it."""

    name: str
    confidence: float


class Noun(NamedTuple):
    """A place in a caption, the concept that it names, and that concept's probability."""

    start: int
    end: int
    concept: int
    support: float


class Recognition:
    """One image's probabilities."""

    def __init__(self, recogniser: Recogniser, embedding: np.ndarray) -> None:
        self.recogniser = recogniser
        (self._unnamed,), (named,) = recogniser.probabilities(embedding[None])
        hints = [index for index in recogniser.hint_indices(self._unnamed[None])[0] if index >= 0]
        self.hints = tuple(recogniser.names[index] for index in hints)
        self._named = np.maximum(named, self._unnamed)
        # A caption that repeats a hint is only half a witness.
        self._named[hints] = (self._named[hints] + self._unnamed[hints]) / 2

    def nouns(self, caption: str) -> list[Noun]:
        """Return the caption's nouns, each in the sense that the image supports best."""
        senses, nouns = self.recogniser.senses, []
        for start, end, form in find_nouns(caption, senses):
            concept = max(senses[form], key=self._named.__getitem__)
            # In "a dog running", the word is no noun, and no sport.
            if self.recogniser.entries[concept].facet != "activities":
                nouns.append(Noun(start, end, concept, float(self._named[concept])))
        return nouns

    def shows_any(self, names: Sequence[str]) -> bool:
        """Say whether one of them may be in the image. A person goes by any other word as well."""
        senses, entries = self.recogniser.senses, self.recogniser.entries
        meant = (index for name in names for index in senses.get(form_of(name), ()))
        return any(self._unnamed[x] >= LISTED_FROM and entries[x].facet != "people" for x in meant)

    def concepts(self, caption: str = "") -> list[Concept]:
        """Return the surest first. The caption's nouns are candidates too.

        A broader term is listed only where none of its kinds is sure.
        """
        recogniser, values = self.recogniser, self._unnamed.copy()
        for noun in self.nouns(caption):
            values[noun.concept] = noun.support
        implied, found = set[int](), dict[str, Concept]()
        for index in reversed(np.flatnonzero(values >= LISTED_FROM)):  # Kinds before their parents.
            broader = recogniser.broader(index)
            values[broader] = np.maximum(values[broader], values[index])
            # Where a user's spelling replaces the name, it cannot stand for its broader terms.
            if values[index] >= SURE_FROM and index not in recogniser.twins.values():
                implied.update(broader)
        for index in np.argsort(-values, kind="stable")[: np.sum(values >= LISTED_FROM)]:
            if index not in implied:
                concept = Concept(name=recogniser.names[index], confidence=float(values[index]))
                found.setdefault(concept["name"].casefold(), concept)
        return list(found.values())[:MAX_CONCEPTS]


def keywords_of(concepts: Sequence[Concept]) -> dict[str, float]:
    """Return the sure concepts and their broader terms, each with its confidence."""
    keywords: dict[str, tuple[str, float]] = {}
    for concept in concepts:
        if concept["confidence"] >= SURE_FROM:
            for name in concept["name"], *reversed(broader_terms(concept["name"])):
                keywords.setdefault(name.casefold(), (name, concept["confidence"]))
    return dict(list(keywords.values())[:MAX_CONCEPTS])
