"""From an image's embedding to the probability of each concept."""

import collections
import functools
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mtsm.concepts.nouns import form_of
from mtsm.concepts.vocabulary import Entry, entries, text_embeddings
from mtsm.decoding.arrays import Array, namespace_of

CALIBRATION = Path(__file__).with_name("calibration.json")
HINTED_FROM = 0.5  # The model believes a hint, so it must be right more often than not.
OWN = "own"  # The facet of a user's names.

_SCALE = 100.0  # Of a cosine, to a logit.
_OWN_PRIOR = 3.0  # A logit. The user has said that these names occur.
_LARGE_FACETS = "things", "places"  # Nearly every photo shows one of each, so it has a softmax.
_KIND_FROM = 0.6  # Of its parent's confidence, for a kind to be the hint in the parent's place.
_FLOOR = 1e-7  # Of a share of the softmax.


class Calibration(NamedTuple):
    """Two logistic regressions over `Recogniser.evidence`, from `scripts/calibrate_concepts.py`.

    Attributes:
        centre: The mean embedding of ordinary photos.
        unnamed: Each facet's weights, for a concept that the caption does not name.
        named: Those for one that it does.
    """

    centre: list[float]
    unnamed: dict[str, list[float]]
    named: dict[str, list[float]]


class Recogniser:
    """Concepts in a tree, with their texts' embeddings.

    They are kept in preorder, so that a concept and all its kinds are one range.

    Attributes:
        twins: For each of a user's names that the tree has already, that concept.
    """

    def __init__(
        self, concepts: Iterable[Entry], vectors: np.ndarray, calibration: Calibration
    ) -> None:
        given = list(concepts)
        order, self.ends, self.parents = _in_preorder(given)
        self.entries, self.calibration = [given[index] for index in order], calibration
        self.names = [entry.name for entry in self.entries]
        self.vectors = vectors[order].astype(np.float32)
        self.vectors /= np.linalg.norm(self.vectors, axis=1, keepdims=True)
        facets = np.array([entry.facet for entry in self.entries])
        self._is_own, self._is_thing = facets == OWN, np.isin(facets, ["things", OWN])
        names = [x.casefold() for x in self.names]
        shipped = {names[index]: index for index in np.flatnonzero(~self._is_own)}
        own = np.flatnonzero(self._is_own)
        self.twins = {index: shipped[names[index]] for index in own if names[index] in shipped}
        # A user's names compete with all, and take nothing from the others: a jay stays a bird.
        everything = np.where(self._is_own, len(facets), np.sum(~self._is_own))
        self._rivals = np.zeros_like(everything), everything
        self._facet_rivals = tuple(bound.copy() for bound in self._rivals)
        for facet in _LARGE_FACETS:
            if len(members := np.flatnonzero(facets == facet)):
                starts, ends = self._facet_rivals
                starts[members], ends[members] = members[0], members[-1] + 1
        self._weights = [
            np.array([weights["things" if x == OWN else x] for x in facets], np.float32).T
            for weights in (calibration.unnamed, calibration.named)
        ]

    @staticmethod
    @functools.cache
    def shipped() -> "Recogniser":
        """Return the package's own."""
        calibration = Calibration(**json.loads(CALIBRATION.read_text()))
        return Recogniser(entries().values(), text_embeddings(), calibration)

    def with_own(
        self, names: Sequence[str], embed_texts: Callable[[list[str]], Sequence[np.ndarray]]
    ) -> "Recogniser":
        """Return one that also knows these names."""
        own = [Entry(name, "", OWN, False, name, ()) for name in names]
        vectors = np.concatenate([self.vectors, embed_texts([entry.text for entry in own])])
        return Recogniser([*self.entries, *own], vectors, self.calibration)

    @functools.cached_property
    def senses(self) -> dict[str, list[int]]:
        """The concepts that each spelling may mean."""
        senses = collections.defaultdict(list)
        for index, entry in enumerate(self.entries):
            forms = {form_of(entry.name), *(x.replace("-", " ") for x in entry.forms)}
            if entry.parent:  # A "laptop computer" is a laptop.
                forms.add(form_of(f"{entry.name} {entry.parent}"))
            for form in forms:
                senses[form].append(index)
        return dict(senses)

    def evidence(self, embeddings: Array) -> list[Array]:
        """Return the terms of the regressions, each (images, concepts), in NumPy or TensorFlow.

        A concept gathers its kinds' shares of a softmax over all concepts, and of one over its
        facet, so that a kitchen does not compete with its stove. Its own cosine, less that of
        ordinary photos, needs no rival at all.
        """
        xp, cosines = namespace_of(embeddings), embeddings @ self.vectors.T
        # In float64, since each share is a difference of two sums.
        powers = xp.exp(xp.cast(_SCALE * cosines + _OWN_PRIOR * self._is_own, np.float64))
        gathered = _sums(powers, np.arange(len(self.ends)), self.ends)

        def log_odds(rivals: tuple[np.ndarray, ...]) -> Array:
            share = gathered / xp.maximum(_sums(powers, *rivals), _FLOOR)
            odds = (xp.maximum(share, 0) + _FLOOR) / (xp.maximum(1 - share, 0) + _FLOOR)
            return xp.cast(xp.math.log(odds), np.float32)

        usual = self.vectors @ np.array(self.calibration.centre, np.float32)
        odds = log_odds(self._rivals), log_odds(self._facet_rivals)
        return [*odds, _SCALE * cosines, _SCALE * (cosines - usual), 0 * cosines + 1]

    def probabilities(self, embeddings: Array) -> list[Array]:
        """Return two of (images, concepts): if the caption does not name it, and if it does."""
        xp, terms = namespace_of(embeddings), self.evidence(embeddings)
        logits = (sum(x * w for x, w in zip(terms, own, strict=True)) for own in self._weights)
        return [1 / (1 + xp.exp(-x)) for x in logits]

    def hint_indices(self, confidences: Array) -> Array:
        """Return (images, 2), with -1 for none: the most specific sure thing, and such a scene.

        With one of each, two names for one thing never stand together.
        """
        xp, hints, nodes = namespace_of(confidences), [], np.arange(len(self.names))
        nodes[list(self.twins)] = list(self.twins.values())  # A user's "dog" yields to a pug.
        parents = np.maximum(self.parents, 0)
        has_rival = (np.array(self.parents) >= 0) & self._can_be_hint[parents]
        least = _KIND_FROM * xp.gather(confidences, parents, axis=1) * has_rival
        is_sure = (confidences >= xp.maximum(least, HINTED_FROM)) & self._can_be_hint
        is_last = is_sure & (_sums(xp.cast(is_sure, xp.int32), nodes + 1, self.ends[nodes]) == 0)
        for group in self._is_thing, ~self._is_thing:
            merits = xp.where(is_last & group, confidences + self._is_own, 0.0)  # Own names first.
            best = xp.argmax(merits, 1, xp.int32)
            hints.append(xp.where(xp.reduce_max(merits, axis=1) > 0, best, -1)[:, None])
        return xp.where(hints[0] < 0, xp.concat(hints[::-1], axis=1), xp.concat(hints, axis=1))

    def broader(self, index: int) -> list[int]:
        """Return a concept's broader terms, from the nearest up."""
        parent = self.parents[index]
        return [] if parent < 0 else [parent, *self.broader(parent)]

    @functools.cached_property
    def _can_be_hint(self) -> np.ndarray:
        return np.array([not x.vague and x.facet != "people" for x in self.entries])


def _sums(values: Array, starts: np.ndarray, ends: np.ndarray) -> Array:
    """Return the sum of each range of columns."""
    xp = namespace_of(values)
    before = xp.cumsum(xp.pad(values, [[0, 0], [0, 1]]), 1, True)
    return xp.gather(before, ends, axis=1) - xp.gather(before, starts, axis=1)


def _in_preorder(concepts: Sequence[Entry]) -> tuple[list[int], np.ndarray, list[int]]:
    """Return the order, and in that order the end of each one's kinds, and its parent or -1."""
    kinds = collections.defaultdict(list)
    for index in sorted(range(len(concepts)), key=lambda x: _facet_order(concepts[x])):
        kinds[concepts[index].parent].append(index)
    order, ends, parents = list[int](), np.zeros(len(concepts), int), list[int]()

    def visit(name: str, parent: int) -> None:
        for index in kinds[name]:
            place = len(order)
            order.append(index)
            parents.append(parent)
            if concepts[index].facet != OWN:
                visit(concepts[index].name, place)
            ends[place] = len(order)

    visit("", -1)
    return order, ends, parents


def _facet_order(entry: Entry) -> tuple[bool, str]:
    return entry.facet == OWN, entry.facet
