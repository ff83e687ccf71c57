"""Images in, captions out."""

import dataclasses
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from mtsm.features.batches import pad_regions
from mtsm.images.drawing import preview
from mtsm.images.loading import ImageSource, as_sources, load_image
from mtsm.models.caption import Attention, Candidate, Caption
from mtsm.models.generator import Generator
from mtsm.utils.files import PathLike, is_file
from mtsm.utils.iteration import chunked
from mtsm.vision.region_extractor import IMAGES_AT_ONCE, RegionExtractor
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
        self,
        images: ImageSource | Iterable[ImageSource],
        *,
        attention: bool = False,
        **decoding: Any,
    ) -> list[Caption]:
        """Caption paths, encoded images, PIL images or arrays. `decoding` goes to `generate`.

        With `attention`, each caption also says which regions each of its words attended to.
        """
        self.model.prepare_generation()
        captions = []
        for batch in chunked(self._extracted(as_sources(images)), BATCH_SIZE):
            regions, kept = zip(*batch, strict=True)
            found = caption_regions(self.model, regions, attention=attention, **decoding)
            pairs = zip(found, kept, strict=True)
            captions += [dataclasses.replace(caption, image=image) for caption, image in pairs]
        return captions

    def _extracted(self, sources: Iterable[ImageSource]) -> Iterator[tuple[Regions, Path | bytes]]:
        """Yield each image's regions, and what its caption needs to draw itself."""
        loaded = map(_file_or_pixels, sources)
        for group in chunked(loaded, IMAGES_AT_ONCE, lambda image: getattr(image, "size", 0)):
            # Holding on to the pixels themselves could fill the memory.
            kept = (preview(x) if isinstance(x, np.ndarray) else Path(x).absolute() for x in group)
            yield from zip(self.extractor.extract(group), kept, strict=True)


def caption_regions(
    model: Generator, regions: Sequence[Regions], *, attention: bool = False, **decoding: Any
) -> list[Caption]:
    """Caption one batch of images whose regions have been extracted."""
    inputs = pad_regions(regions)
    found = model.generate(inputs, **decoding)
    count = model.decoding_with(**decoding).num_captions
    token_ids, scores = (x.numpy()[:, :count] for x in found)
    attentions = _attention(model, inputs, token_ids[:, 0]) if attention else [None] * len(regions)
    captions = []
    for own_ids, own_scores, own_regions, own_attention in zip(
        token_ids.tolist(), scores.tolist(), regions, attentions, strict=True
    ):
        best, *others = map(Candidate, map(model.vocabulary.decode, own_ids), own_scores)
        candidates = best, *(other for other in others if other.score > -math.inf)
        captions.append(Caption(*best, own_regions, candidates, own_attention))
    return captions


def _attention(
    model: Generator, inputs: dict[str, np.ndarray], token_ids: np.ndarray
) -> Sequence[Attention | None]:
    words = [model.vocabulary.spell(own) for own in token_ids]
    # A word is chosen at the position before its own.
    before_last = token_ids[:, : max(1, *map(len, words)) - 1]
    start_id = model.vocabulary.special_ids.start
    previous = np.pad(before_last, ((0, 0), (1, 0)), constant_values=start_id)
    found = model.attention_weights(inputs | {"token_ids": previous[:, None]})
    if found is None:
        return [None] * len(words)
    return [
        Attention(tuple(own), weights[: len(own), mask])
        for own, weights, mask in zip(
            words, np.asarray(found)[:, 0], inputs["region_mask"], strict=True
        )
    ]


def _file_or_pixels(source: ImageSource) -> PathLike | np.ndarray:
    if isinstance(source, str | os.PathLike) and is_file(source):
        return source
    return load_image(source)
