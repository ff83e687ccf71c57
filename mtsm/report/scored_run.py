"""A run that is ready to caption the report's images."""

import dataclasses
from collections.abc import Sequence

from mtsm.datasets.dataset import Dataset, Example
from mtsm.features.extraction import extract_features
from mtsm.features.store import FeatureStore
from mtsm.models.caption import Caption
from mtsm.models.image_captioner import caption_regions
from mtsm.models.searcher import Searcher
from mtsm.runs.folder import RunFolder
from mtsm.runs.saving import load
from mtsm.utils.files import PathLike


@dataclasses.dataclass(frozen=True)
class ScoredRun:
    """A run's model, with a store that holds the report's images."""

    model: Searcher
    store: FeatureStore

    @classmethod
    def open(
        cls, run: RunFolder, dataset: Dataset, features: PathLike | None, progress: bool
    ) -> "ScoredRun":
        """Load the run, and extract the images missing from its store."""
        captioner = load(run.path)
        # An image is captioned twice, for its score and for its card, so sampling is turned off.
        no_sampling = dict.fromkeys(["temperature", "top_k", "top_p"]) | {"num_captions": 1}
        captioner.model.decoding = captioner.model.decoding.model_copy(update=no_sampling)
        store = extract_features(dataset, captioner.extractor, features, progress=progress)
        return cls(captioner.searcher, store)

    def explain(self, examples: Sequence[Example]) -> list[Caption]:
        """Return the images' captions with their attention."""
        regions = [self.store[key] for example in examples if (key := self.store.key_of(example))]
        return caption_regions(self.model, regions, attention=True)
