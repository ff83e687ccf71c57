"""Whether one set of scores is significantly above another: the paired bootstrap over images."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mtsm.datasets.dataset import ImageId
from mtsm.errors import DatasetError
from mtsm.metrics.scoring import Scores

# METEOR is neither a mean nor a function of the counts that its program reports.
COMPARED = ("BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4", "ROUGE-L", "CIDEr", "SPICE")


class Difference(NamedTuple):
    """A difference between two scores, and its 95% interval."""

    value: float
    low: float
    high: float

    @property
    def is_clear(self) -> bool:
        """Whether the interval excludes zero."""
        return self.low > 0 or self.high < 0

    def __str__(self) -> str:
        return f"{self.value:+.1f} ({self.low:+.1f} to {self.high:+.1f})"


def compare(
    scores: Scores, baseline: Scores, *, resamples: int = 2000, seed: int = 0
) -> dict[str, Difference]:
    """Return `scores` minus `baseline` in each metric, from resampling the same images for both.

    Each difference has a `value`, the `low` and `high` ends of its 95% interval, and `is_clear`,
    which says whether that excludes zero. The interval covers the choice of images, and not the
    seed of a run. CIDEr keeps the document frequencies of all the images.

    Args:
        scores: What `mtsm.evaluate` or `mtsm.score` returned.
        baseline: Other scores of the same images.
        resamples: The number of bootstrap samples.
        seed: Decides those samples.

    Example:

    ```python
    references = {1: ["A dog runs."], 2: ["A cat sleeps."]}
    new = mtsm.score({1: "A dog runs.", 2: "A cat sleeps."}, references, use_java=False)
    old = mtsm.score({1: "A dog.", 2: "A bird."}, references, use_java=False)
    mtsm.compare(new, old)["ROUGE-L"].is_clear  # True
    ```
    """
    images = list(scores.bleu_counts)
    if not images or set(images) != set(baseline.bleu_counts):
        raise DatasetError(
            f"A paired comparison needs scores of the same images. These are of {len(images):,} "
            f"and {len(baseline.bleu_counts):,} images, of which "
            f"{len(baseline.bleu_counts.keys() & images):,} are shared. Score both on one split."
        )
    random, count = np.random.default_rng(seed), len(images)
    both = np.hstack([_statistics(scores, images), _statistics(baseline, images)])
    resampled = (both[random.integers(count, size=count)].mean(axis=0) for _ in range(resamples))
    values, baseline_values = map(_metrics, np.hsplit(np.array([both.mean(axis=0), *resampled]), 2))
    differences = values - baseline_values  # Row 0 is the observed one.
    lows, highs = np.percentile(differences[1:], [2.5, 97.5], axis=0).tolist()
    found = zip(COMPARED, map(Difference, differences[0].tolist(), lows, highs), strict=True)
    return {name: one for name, one in found if None not in (scores.get(name), baseline.get(name))}


def _statistics(scores: Scores, images: Sequence[ImageId]) -> np.ndarray:
    """Return, for each image, the numbers whose means give the metrics."""
    means = [[scores.per_image[image].get(name) for name in COMPARED[4:]] for image in images]
    return np.hstack([[scores.bleu_counts[image] for image in images], np.array(means, float)])


def _metrics(means: np.ndarray) -> np.ndarray:
    """BLEU is not a mean of the images' scores: its counts are added up first."""
    matches, ngrams, reference_lengths, others = np.hsplit(means, [4, 8, 9])
    precisions = np.cumprod(matches / np.maximum(ngrams, 1e-9), axis=1) ** (1 / np.arange(1, 5))
    brevity_penalty = np.exp(np.minimum(1 - reference_lengths / np.maximum(ngrams[:, :1], 1e-9), 0))
    return np.hstack([100 * brevity_penalty * precisions, others])
