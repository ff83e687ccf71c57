"""The concepts' names, in a tree, as `scripts/make_vocabulary.py` stores them."""

import csv
import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np

TABLE = Path(__file__).with_name("vocabulary.tsv")
EMBEDDINGS = Path(__file__).with_name("embeddings.npz")


class Entry(NamedTuple):
    """A concept.

    Attributes:
        parent: The name of its broader term, or "".
        facet: One of things, people, places, activities and pictures.
        vague: Whether it says too little to be a hint, as "animal" does.
        phrase: What is embedded, such as "a crane bird".
        forms: Its synonyms and plurals, in lower case.
    """

    name: str
    parent: str
    facet: str
    vague: bool
    phrase: str
    forms: tuple[str, ...]

    @property
    def text(self) -> str:
        """What the text tower reads."""
        return f"this is a photo of {self.phrase}."


@functools.cache
def entries() -> dict[str, Entry]:
    """Return the shipped concepts, by name."""
    lines = (line for line in TABLE.read_text("utf-8").splitlines() if not line.startswith("#"))
    _, *rows = csv.reader(lines, delimiter="\t")
    return {
        name: Entry(name, parent, facet, bool(vague), phrase, tuple(filter(None, forms.split(","))))
        for name, parent, facet, vague, phrase, forms in rows
    }


def text_embeddings() -> np.ndarray:
    """Return a row for each entry. They are stored in 8 bits, as steps from their mean."""
    with np.load(EMBEDDINGS) as stored:
        return np.asarray(stored["mean"] + stored["step"] * stored["counts"])


def broader_terms(name: str) -> list[str]:
    """Return them from the top down, as animal and dog for a setter. An unknown name has none."""
    parent = entries()[name].parent if name in entries() else ""
    return [*broader_terms(parent), parent] if parent else []
