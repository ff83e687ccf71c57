"""Images in, captions out."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Generic, TypeVar

from mtsm.features.batches import pad_regions
from mtsm.images import ImageSource, as_sources
from mtsm.iteration import chunked
from mtsm.models.caption import Candidate, Caption
from mtsm.models.generator import Generator
from mtsm.vision.region_extractor import RegionExtractor
from mtsm.vision.regions import Regions

BATCH_SIZE = 32

Model = TypeVar("Model", bound=Generator)


class ImageCaptioner(Generic[Model]):
    """An extractor and the `Captioner`, or `Ensemble` of them, that was trained on its regions.

    Example:

    ```python
    captioner = mtsm.ImageCaptioner(extractor, model)
    captioner.caption(["dog.jpg"], beam_size=5)[0].text
    ```
    """

    def __init__(self, extractor: RegionExtractor, model: Model) -> None:
        self.extractor, self.model = extractor, model

    def caption(
        self, images: ImageSource | Iterable[ImageSource], **decoding: Any
    ) -> list[Caption]:
        """Caption paths, encoded images, PIL images or arrays. `decoding` goes to `generate`."""
        return [
            caption
            for sources in chunked(as_sources(images), BATCH_SIZE)
            for caption in caption_regions(self.model, self.extractor.extract(sources), **decoding)
        ]


def caption_regions(model: Generator, regions: Sequence[Regions], **decoding: Any) -> list[Caption]:
    """Caption one batch of images whose regions are at hand, as those in a store are."""
    found = model.generate(pad_regions(regions), **decoding)
    count = model.decoding_with(**decoding).num_captions
    token_ids, scores = (x.numpy()[:, :count].tolist() for x in found)
    captions = []
    for own_ids, own_scores, own_regions in zip(token_ids, scores, regions, strict=True):
        best, *others = map(Candidate, map(model.vocabulary.decode, own_ids), own_scores)
        candidates = best, *(other for other in others if other.score > -math.inf)
        captions.append(Caption(*best, own_regions, candidates))
    return captions
