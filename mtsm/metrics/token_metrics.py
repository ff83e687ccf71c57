"""CIDEr-D, BLEU-4 and ROUGE-L of each caption, on token ids, as pycocoevalcap defines them.

Each takes the prepared references, captions (captions, length) padded with zeros, and the index of
each caption's image.
"""

import numpy as np

from mtsm.metrics.ngrams import ORDERS, Texts
from mtsm.metrics.references import References

_CIDER_SPREAD = 2 * 6.0**2  # 2σ²
_ROUGE_BETA = 1.2
_TINY, _SMALL = 1e-15, 1e-9  # BLEU's guards against dividing by zero.


def cider_d(references: References, token_ids: np.ndarray, images: np.ndarray) -> np.ndarray:
    """Return the clipped cosine of the tf-idf vectors, with a Gaussian length penalty."""
    texts = Texts.unpad(token_ids)
    ngrams = references.count(texts)
    shared, indices, reference_counts = references.match(ngrams, images)
    rows, orders, ids, counts = (column[shared] for column in ngrams)
    norms = references.norms_of(ngrams, len(images))[rows, orders]
    norms *= references.norms[indices, orders]
    products = (
        np.minimum(counts, reference_counts) * reference_counts * references.weights[ids] ** 2
    )
    penalties = np.exp(-((texts.lengths[rows] - references.lengths[indices]) ** 2) / _CIDER_SPREAD)
    terms = products / np.where(norms > 0, norms, 1) * penalties
    return 10 * np.bincount(rows, terms, len(images)) / ORDERS / references.sizes(images)


def bleu_4(references: References, token_ids: np.ndarray, images: np.ndarray) -> np.ndarray:
    """Return the geometric mean of the clipped precisions, times the brevity penalty."""
    texts = Texts.unpad(token_ids)
    lengths, ngrams = texts.lengths, references.count(texts)
    shared, _, reference_counts = references.match(ngrams, images)
    max_counts = np.zeros_like(ngrams.counts)
    np.maximum.at(max_counts, shared, reference_counts)
    clipped = np.minimum(ngrams.counts, max_counts)
    correct = np.bincount(ngrams.rows * ORDERS + ngrams.orders, clipped, len(lengths) * ORDERS)
    totals = np.maximum(lengths[:, None] - np.arange(ORDERS), 0)
    precisions = (correct.reshape(-1, ORDERS) + _TINY) / (totals + _SMALL)
    # Use the closest reference length, and the shorter on a tie.
    reference_lengths = np.sort(references.lengths[references.of(images)], axis=1)
    nearest = np.abs(reference_lengths - lengths[:, None]).argmin(axis=1)
    ratios = (lengths + _TINY) / (reference_lengths[np.arange(len(lengths)), nearest] + _SMALL)
    return precisions.prod(axis=1) ** (1 / ORDERS) * np.exp(1 - 1 / np.minimum(ratios, 1))


def rouge_l(references: References, token_ids: np.ndarray, images: np.ndarray) -> np.ndarray:
    """Return the F-measure of the best precision and recall of longest common subsequences."""
    indices = references.of(images)  # A reference repeated as padding changes no maximum.
    reference_ids = references.tokens(indices)  # (captions, references, length)
    table = np.zeros((*indices.shape, reference_ids.shape[-1] + 1), np.int32)
    for column in token_ids.T[token_ids.any(axis=0)]:
        is_match = (reference_ids == column[:, None, None]) & (reference_ids != 0)
        longer = np.maximum(table[..., 1:], (table[..., :-1] + 1) * is_match)
        table[..., 1:] = np.maximum.accumulate(longer, axis=-1)
    lcs_lengths = table[..., -1]
    precision = lcs_lengths.max(axis=1) / np.maximum((token_ids != 0).sum(axis=1), 1)
    recall = (lcs_lengths / np.maximum(references.lengths[indices], 1)).max(axis=1)
    divisor = recall + _ROUGE_BETA**2 * precision
    return (1 + _ROUGE_BETA**2) * precision * recall / np.where(divisor > 0, divisor, 1)
