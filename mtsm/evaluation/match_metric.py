"""`mtsm.match` as a metric and a reward."""

import numpy as np

from mtsm.inference import matching
from mtsm.metrics.metric import Corpus, Metric, Result, RewardFunction, TrainingCaptions


class Match(Metric):
    needs_images = True

    def score(self, corpus: Corpus) -> Result:
        assert corpus.images is not None
        embedded = matching.default_matcher().stored_embeddings(corpus.images, progress=True)
        images = [embedded[example.path] for example in corpus.images]
        values = matching.default_matcher().cosines(images, corpus.texts)
        return float(np.mean(values)), values

    def reward(self, training: TrainingCaptions) -> RewardFunction:
        dataset, matcher = training.images, matching.default_matcher()
        assert dataset is not None
        embedded = matcher.stored_embeddings(dataset, progress=True)

        def reward(token_ids: np.ndarray, images: np.ndarray) -> list[float]:
            captions = list(map(training.tokenizer.decode, token_ids))
            return matcher.cosines([embedded[dataset[index].path] for index in images], captions)

        return reward
