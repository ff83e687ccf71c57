"""A recogniser of a few of the vocabulary's names, whose probabilities are a plain softmax."""

import collections

import numpy as np

from mtsm.concepts.recogniser import Calibration, Recogniser
from mtsm.concepts.vocabulary import Entry, broader_terms, entries


def recogniser_of(vectors):
    """The names' broader terms are added, pointing away. Being named raises the log-odds by 3."""
    vectors = {name: np.float32(vector) for name, vector in vectors.items()}
    away = -sum(vectors.values())
    vectors = {term: away for name in vectors for term in broader_terms(name)} | vectors
    weights = (collections.defaultdict(lambda x=x: [1, 0, 0, 0, x]) for x in (0, 3))
    concepts = [entries().get(x, Entry(x, "", "things", False, x, ())) for x in vectors]
    return Recogniser(concepts, np.array(list(vectors.values())), Calibration(0 * away, *weights))


def looking_like(shares):
    """Return the embedding that gives these shares to names whose vectors are the axes."""
    return np.float32(0.5 + np.log(shares) / 100)
