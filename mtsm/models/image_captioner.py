"""Images in, captions out."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

from mtsm.features.batches import pad_regions
from mtsm.images import ImageSource, as_sources
from mtsm.iteration import chunked
from mtsm.models.captioner import Captioner
from mtsm.vision.region_extractor import RegionExtractor
from mtsm.vision.regions import Regions

BATCH_SIZE = 32


@dataclasses.dataclass(frozen=True)
class Caption:
    """An image's caption, its log-probability with the end token, and the regions it came from."""

    text: str
    score: float
    regions: Regions = dataclasses.field(repr=False, compare=False)

    def __str__(self) -> str:
        return self.text


class ImageCaptioner:
    """An extractor and the model that was trained on its regions.

    Example:

    ```python
    captioner = mtsm.ImageCaptioner(extractor, model)
    captioner.caption(["dog.jpg"], beam_size=5)[0].text
    ```
    """

    def __init__(self, extractor: RegionExtractor, model: Captioner) -> None:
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


def caption_regions(model: Captioner, regions: Sequence[Regions], **decoding: Any) -> list[Caption]:
    """Caption one batch of images whose regions are at hand, as those in a store are."""
    best = model.generate(pad_regions(regions), **decoding)
    texts = map(model.vocabulary.decode, best.token_ids[:, 0].numpy())
    return list(map(Caption, texts, best.scores[:, 0].numpy().tolist(), regions))
