"""The n-grams of many captions at once, as arrays."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

ORDERS = 4

_BASE = 2**31  # Above every token id, so that a prefix and a token make one exact int64 key.


class Texts(NamedTuple):
    """Captions concatenated into one array."""

    tokens: np.ndarray
    lengths: np.ndarray

    @classmethod
    def join(cls, captions: Sequence[Sequence[int]]) -> "Texts":
        """Take lists of token ids."""
        tokens = np.fromiter(itertools.chain.from_iterable(captions), np.int32)
        return cls(tokens, np.fromiter(map(len, captions), np.int64))

    @classmethod
    def unpad(cls, token_ids: np.ndarray) -> "Texts":
        """Take (captions, length), padded with zeros."""
        is_real = token_ids != 0
        return cls(token_ids[is_real], is_real.sum(axis=1))


class Ngrams(NamedTuple):
    """One entry for each distinct n-gram of each caption."""

    rows: np.ndarray  # The caption
    orders: np.ndarray  # n - 1
    ids: np.ndarray  # In an `NgramTable`
    counts: np.ndarray


class NgramTable:
    """Numbers the n-grams of some texts. Every other n-gram gets the id `unseen`, the highest.

    An n-gram's key is its prefix's number and its last token, so no two can collide as hashes do.
    """

    def __init__(self, texts: Texts) -> None:
        self._keys: list[np.ndarray] = []
        numbers = np.zeros(len(texts.lengths), np.int64)
        for prefixes, tokens, _ in _distinct(texts):
            keys, numbers = np.unique(numbers[prefixes] * _BASE + tokens, return_inverse=True)
            self._keys.append(np.append(keys, np.iinfo(np.int64).max))  # A sentinel for searches.
        self._offsets = np.cumsum([0, *(len(keys) - 1 for keys in self._keys)])
        self.unseen = int(self._offsets[-1])

    def count(self, texts: Texts) -> Ngrams:
        """Return the n-grams of any texts."""
        rows = np.arange(len(texts.lengths), dtype=np.int32)
        numbers, parts = np.zeros(len(rows), np.int64), []
        for order, (prefixes, tokens, counts) in enumerate(_distinct(texts)):
            rows, keys = rows[prefixes], numbers[prefixes] * _BASE + tokens
            positions = self._keys[order].searchsorted(keys)
            is_known = self._keys[order][positions] == keys
            numbers = np.where(is_known, positions, -1)
            ids = np.where(is_known, positions + self._offsets[order], self.unseen)
            parts.append((rows, np.full(len(rows), order, np.int8), ids, counts.astype(np.int32)))
        return Ngrams(*map(np.concatenate, zip(*parts, strict=True)))


def ranges(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Return `range(start, stop)` for each pair, concatenated."""
    sizes = stops - starts
    return np.arange(sizes.sum()) + np.repeat(stops - sizes.cumsum(), sizes)


def _distinct(texts: Texts) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each order, yield each caption's distinct n-grams: prefix, last token and count.

    A prefix is an index into the previous order's n-grams, or for a unigram the caption's index.
    """
    prefixes = np.repeat(np.arange(len(texts.lengths)), texts.lengths)
    stops, last = texts.lengths.cumsum()[prefixes], np.arange(len(prefixes))
    for _ in range(ORDERS):
        keys, prefixes, counts = np.unique(
            prefixes * _BASE + texts.tokens[last], return_inverse=True, return_counts=True
        )
        yield keys // _BASE, keys % _BASE, counts
        fits = last + 1 < stops
        prefixes, stops, last = prefixes[fits], stops[fits], last[fits] + 1
