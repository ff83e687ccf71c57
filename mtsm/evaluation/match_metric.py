"""`mtsm.match` as a metric and a reward. TensorFlow is imported only when it runs."""

import numpy as np

from mtsm.metrics.metric import Corpus, Metric, Result, RewardFunction, TrainingCaptions


class Match(Metric):
    needs_images = True

    def score(self, corpus: Corpus) -> Result:
        from mtsm.inference.matching import default_matcher

        assert corpus.images is not None
        embedded = default_matcher().stored_embeddings(corpus.images, progress=True)
        images = [embedded[example.path] for example in corpus.images]
        values = default_matcher().cosines(images, corpus.texts)
        return float(np.mean(values)), values

    def reward(self, training: TrainingCaptions) -> RewardFunction:
        from mtsm.inference.matching import default_matcher

        dataset, matcher = training.images, default_matcher()
        assert dataset is not None
        embedded = matcher.stored_embeddings(dataset, progress=True)

        def reward(token_ids: np.ndarray, images: np.ndarray) -> list[float]:
            captions = list(map(training.tokenizer.decode, token_ids))
            return matcher.cosines([embedded[dataset[index].path] for index in images], captions)

        return reward
