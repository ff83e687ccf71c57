"""What a stage is built from, on the chief and on every other worker alike."""

from typing import NamedTuple

from mtsm.config import Settings
from mtsm.datasets.dataset import Dataset
from mtsm.features.store import FeatureStore
from mtsm.text.vocabulary import Vocabulary
from mtsm.training.cluster import Cluster, Order
from mtsm.training.learner import Execution
from mtsm.training.resuming import fingerprint
from mtsm.training.rewards import Reward


class Job(NamedTuple):
    """A run's settings and data.

    Attributes:
        training: The whole split, which a user's reward indexes.
        usable: The images of `train` and `val` that have captions, and features in `store`.
    """

    settings: Settings
    training: Dataset
    usable: Dataset
    store: FeatureStore
    vocabulary: Vocabulary
    reward: Reward | None

    def order(self, stage: str) -> Order:
        """Return what another worker needs, beside its own copy of the data."""
        return {
            "stage": stage,
            "settings": self.settings.model_dump(),
            "vocabulary": self.vocabulary.get_config(),
            "fingerprint": fingerprint(self.usable, self.store),
        }

    def validation_batch_size(self, cluster: Cluster) -> int:
        """Return as many images as one device trains on at a time."""
        options = self.settings.train
        execution = Execution(options.batch_size, options.accumulation_steps)
        return execution.images_at_once(cluster.replicas.count)
