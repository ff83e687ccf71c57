"""Reference captions as token ids, prepared once for scoring many batches."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mtsm.metrics.ngrams import ORDERS, Ngrams, NgramTable, Texts, ranges


class Matches(NamedTuple):
    """One entry for each n-gram that a caption shares with one of its references."""

    ngrams: np.ndarray  # An index into the captions' `Ngrams`, ascending
    references: np.ndarray  # The reference's index
    counts: np.ndarray  # In the reference


class References:
    """Each image's references, their n-grams, and CIDEr's document frequencies over them all.

    Args:
        references: For each image, one or more captions as lists of token ids above zero.

    Attributes:
        lengths: Of each reference.
        weights: The inverse document frequency of each n-gram id.
        norms: (references, orders): of each reference's tf-idf vectors.
    """

    def __init__(self, references: Sequence[Sequence[Sequence[int]]]) -> None:
        sizes = np.array([len(captions) for captions in references], np.int64)
        if not len(sizes) or not sizes.all():
            raise ValueError("Every image needs at least one reference.")
        self._texts = Texts.join([caption for captions in references for caption in captions])
        self._first = np.concatenate([[0], sizes.cumsum()])
        self._table = NgramTable(self._texts)
        self._num_ids = self._table.unseen + 1
        self.lengths = self._texts.lengths

        ngrams = self.count(self._texts)
        keys = np.repeat(np.arange(len(sizes)), sizes)[ngrams.rows] * self._num_ids + ngrams.ids
        order = keys.argsort()
        self._reference_indices, self._counts = ngrams.rows[order], ngrams.counts[order]
        # One key for each n-gram of each image, with the span of the references that have it.
        keys = np.append(keys[order], np.iinfo(np.int64).max)  # A sentinel for searches.
        self._spans = np.flatnonzero(np.diff(keys, prepend=-1))
        self._keys = keys[self._spans]
        frequencies = np.bincount(self._keys[:-1] % self._num_ids, minlength=self._num_ids)
        self.weights = np.log(len(sizes)) - np.log(np.maximum(frequencies, 1))
        self.norms = self.norms_of(ngrams, len(self.lengths))

    def count(self, texts: Texts) -> Ngrams:
        """Return the n-grams of any captions, with the same ids as the references' n-grams."""
        return self._table.count(texts)

    def norms_of(self, ngrams: Ngrams, num_captions: int) -> np.ndarray:
        """Return (captions, orders): the length of each tf-idf vector."""
        squares = (ngrams.counts * self.weights[ngrams.ids]) ** 2
        sums = np.bincount(ngrams.rows * ORDERS + ngrams.orders, squares, num_captions * ORDERS)
        return np.sqrt(sums).reshape(-1, ORDERS)

    def sizes(self, images: np.ndarray) -> np.ndarray:
        """Return how many references each image has."""
        return self._first[images + 1] - self._first[images]

    def of(self, images: np.ndarray) -> np.ndarray:
        """Return their references' indices (images, references), the last repeated as padding."""
        sizes = self.sizes(images)[:, None]
        return self._first[images, None] + np.minimum(np.arange(sizes.max()), sizes - 1)

    def tokens(self, indices: np.ndarray) -> np.ndarray:
        """Return (..., length): these references' token ids, padded with zeros."""
        lengths = self.lengths[indices]
        starts = self._first_token[indices].ravel()
        is_real = np.arange(lengths.max()) < lengths[..., None]
        padded = np.zeros(is_real.shape, np.int32)
        padded[is_real] = self._texts.tokens[ranges(starts, starts + lengths.ravel())]
        return padded

    def match(self, ngrams: Ngrams, images: np.ndarray) -> Matches:
        """Look for captions' n-grams in the references of each caption's image."""
        queries = images[ngrams.rows].astype(np.int64) * self._num_ids + ngrams.ids
        positions = self._keys.searchsorted(queries)
        hits = np.flatnonzero(self._keys[positions] == queries)
        starts, stops = self._spans[positions[hits]], self._spans[positions[hits] + 1]
        entries = ranges(starts, stops)
        return Matches(
            np.repeat(hits, stops - starts), self._reference_indices[entries], self._counts[entries]
        )

    @functools.cached_property
    def _first_token(self) -> np.ndarray:
        return self.lengths.cumsum() - self.lengths
