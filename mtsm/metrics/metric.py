"""The metric seam: a score for a corpus, a value for each image, and a reward for SCST."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mtsm.datasets.dataset import Dataset
from mtsm.metrics import tokenizer as plain
from mtsm.metrics.references import References
from mtsm.settings.seams import METRICS, resolve
from mtsm.text.tokenizer import Tokenizer

Result = tuple[float, Sequence[float]]  # Overall, and for each image. 1 is reported as 100.

# (token ids (captions, length), the index in the data set of each one's image) -> (captions,).
# A caption is its words, the end token, then padding.
RewardFunction = Callable[[np.ndarray, np.ndarray], Any]


@dataclasses.dataclass(frozen=True, eq=False)
class Corpus:
    """What a `Metric` scores: one caption and its references for each image.

    Attributes:
        captions: Each image's caption, as lower-case tokens joined by spaces.
        references: Each image's references, in the same form.
        texts: The captions as they were written.
        images: Their examples, in the same order, for a metric that `needs_images`.

    Example:

    ```python
    corpus = mtsm.Corpus(["a dog runs"], [["a dog is running", "a brown dog runs"]])
    ```
    """

    captions: list[str]
    references: list[list[str]]
    texts: Sequence[str] = ()
    images: Dataset | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class TrainingCaptions:
    """Each training image's references as they were written, and the model's tokenizer."""

    references: Sequence[Sequence[str]]
    tokenizer: Tokenizer
    images: Dataset | None = None

    def on_token_ids(self, metric: Callable[..., np.ndarray]) -> RewardFunction:
        """Return the reward for a function of `token_metrics`."""
        references, pad_id = self._encoded, self.tokenizer.special_ids.pad
        sizes = np.array(list(map(len, self.references)))
        documents = np.cumsum(sizes > 0) - 1  # An image without captions is not a document.
        return lambda token_ids, images: metric(
            references, np.where(token_ids == pad_id, 0, token_ids + 1), documents[images]
        )

    @functools.cached_property
    def _encoded(self) -> References:
        """The ids are shifted by one, because the token metrics keep 0 for padding."""
        encoded = self.tokenizer.encode_references(itertools.chain.from_iterable(self.references))
        shifted = ([one + 1 for one in caption] for caption in encoded)
        return References(
            [list(itertools.islice(shifted, len(own))) for own in self.references if own]
        )


class Metric:
    """What a metric implements. A subclass writes `score`, and goes to `mtsm.register_metric`.

    Attributes:
        needs_java: Whether it is null where Java is not used, as in validation.
        needs_images: Whether it looks at the images. Only `evaluate` reports it, with `check`.
        on_request: Whether it is so slow that it is null without `spice=True`.

    Example:

    ```python
    class Exact(mtsm.Metric):
        def score(self, corpus):
            values = [x in own for x, own in zip(corpus.captions, corpus.references)]
            return np.mean(values), values


    Exact().score(mtsm.Corpus(["a dog", "a cat"], [["a dog"], ["a bird"]]))[0]  # 0.5
    ```
    """

    needs_java = False
    on_request = False
    needs_images = False

    def check(self) -> None:
        """Raise a ScoringError if it cannot run on this machine. This comes before any work."""

    def score(self, corpus: Corpus) -> Result:
        """Return the corpus's score and each image's. A ScoringError makes them null."""
        raise NotImplementedError

    def score_parts(self, corpus: Corpus) -> dict[str, Result]:
        """Return `score` under "", and any further scores under what follows the metric's name."""
        return {"": self.score(corpus)}

    def reward(self, training: TrainingCaptions) -> RewardFunction:
        """Return SCST's reward: by default, `score`'s value for each sample's text.

        A metric with corpus statistics overrides this, to take them from all of `training`.
        """
        by_character = training.tokenizer.settings.characters
        tokenize = plain.split_characters if by_character else plain.tokenize

        def reward(token_ids: np.ndarray, images: np.ndarray) -> Sequence[float]:
            captions = [tokenize(training.tokenizer.decode(row)) for row in token_ids]
            references = [list(map(tokenize, training.references[image])) for image in images]
            return self.score(Corpus(captions, references))[1]

        return reward


def metric_names(needs_images: bool = False) -> list[str]:
    """Return those that compare captions with references, or else those that look at images."""
    return [name for name in METRICS if get_metric(name).needs_images == needs_images]


def get_metric(name: str) -> Metric:
    """Return the metric of that name."""
    return resolve(METRICS.require(name))()
