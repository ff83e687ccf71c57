"""COCO's metrics. pycocoevalcap gives the scores, and `token_metrics` the far quicker rewards."""

import functools
from typing import Any, NamedTuple

from pycocoevalcap.bleu.bleu_scorer import BleuScorer
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from mtsm.errors import ScoringError
from mtsm.metrics import java, token_metrics
from mtsm.metrics.metric import Corpus, Metric, Result, RewardFunction, TrainingCaptions


class BleuStatistics(NamedTuple):
    """BLEU-1 to BLEU-4, and each image's counts as `Scores.bleu_counts` has them."""

    results: list[Result]
    counts: list[list[int]]


@functools.lru_cache(maxsize=1)  # One pass over a corpus gives all four orders.
def bleu_statistics(corpus: Corpus) -> BleuStatistics:
    """Count a corpus's n-grams."""
    scorer = BleuScorer(n=4)
    for caption, references in zip(corpus.captions, corpus.references, strict=True):
        scorer += caption, references
    results = list(zip(*scorer.compute_score(option="closest"), strict=True))
    counts = [[*one["correct"], *one["guess"], _closest_length(one)] for one in scorer.ctest]
    return BleuStatistics(results, counts)


class Bleu1(Metric):
    order = 1

    def score(self, corpus: Corpus) -> Result:
        return bleu_statistics(corpus).results[self.order - 1]


class Bleu2(Bleu1):
    order = 2


class Bleu3(Bleu1):
    order = 3


class Bleu4(Bleu1):
    order = 4

    def reward(self, training: TrainingCaptions) -> RewardFunction:
        return training.on_token_ids(token_metrics.bleu_4)


class RougeL(Metric):
    def score(self, corpus: Corpus) -> Result:
        return Rouge().compute_score(*_by_index(corpus))

    def reward(self, training: TrainingCaptions) -> RewardFunction:
        return training.on_token_ids(token_metrics.rouge_l)


class CiderD(Metric):
    def score(self, corpus: Corpus) -> Result:
        if len(corpus.captions) < 2:
            raise ScoringError(
                "it weighs words by how few images have them, which is undefined for one image"
            )
        return Cider().compute_score(*_by_index(corpus))

    def reward(self, training: TrainingCaptions) -> RewardFunction:
        return training.on_token_ids(token_metrics.cider_d)


class Meteor(Metric):
    needs_java = True

    def score(self, corpus: Corpus) -> Result:
        return java.meteor(corpus.captions, corpus.references)


def _by_index(corpus: Corpus) -> tuple[dict[int, list[str]], dict[int, list[str]]]:
    return dict(enumerate(corpus.references)), {i: [one] for i, one in enumerate(corpus.captions)}


def _closest_length(counts: dict[str, Any]) -> int:
    return min(counts["reflen"], key=lambda length: (abs(length - counts["testlen"]), length))
