"""Images in, captions out."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

import numpy as np

from mtsm.images.drawing import preview
from mtsm.images.loading import ImageSource, as_sources, file_or_pixels, size_in_memory
from mtsm.models.caption import Attention, Candidate, Caption
from mtsm.models.reranking import Rerank, Reranker, candidate_count
from mtsm.models.searcher import Searcher
from mtsm.settings.groups import FeatureSettings
from mtsm.text.prefixes import encode_prefixes, one_for_each, spell
from mtsm.utils.iteration import chunked
from mtsm.vision.regions import IMAGES_AT_ONCE, Regions, pad_regions

if TYPE_CHECKING:  # A LiteRT folder captions without TensorFlow.
    from mtsm.models.generator import Generator
    from mtsm.models.int8 import Int8Searcher
    from mtsm.vision.region_extractor import RegionExtractor

BATCH_SIZE = 32

Model = TypeVar("Model", bound="Generator")


class Extractor(Protocol):
    """What captioning needs of a `RegionExtractor`."""

    settings: FeatureSettings

    def extract(self, images: Iterable[ImageSource]) -> list[Regions]: ...


class BaseCaptioner:
    """An extractor, and the searcher that turns its regions into captions."""

    extractor: Extractor

    @property
    def searcher(self) -> Searcher:
        """What `caption` generates with."""
        raise NotImplementedError

    def caption(
        self,
        images: ImageSource | Iterable[ImageSource],
        *,
        attention: bool = False,
        prefix: str | Sequence[str] | None = None,
        rerank: Rerank | None = None,
        **decoding: Any,
    ) -> list[Caption]:
        """Caption paths, encoded images, PIL images or arrays.

        Args:
            attention: Each caption also says which regions each of its words attended to.
            prefix: The captions' first words: one text, or one an image.
            rerank: Orders each image's beams or samples: `mtsm.match`, or a function like it.
            decoding: The `decode` settings, such as `beam_size` or a language model's `prompt`.
        """
        sources = as_sources(images)
        prefixes: Iterable[Any] = itertools.repeat(prefix)
        size = IMAGES_AT_ONCE if rerank else BATCH_SIZE  # Reranking holds a batch's pixels.
        if prefix is not None and not isinstance(prefix, str):
            sources = list(sources)
            prefix = one_for_each(prefix, len(sources))
            prefixes = chunked(prefix, size)
        check_request(self.searcher, prefix, rerank, **decoding)
        captions = []
        batches = chunked(self._extracted(sources, with_pixels=rerank is not None), size)
        for batch, own in zip(batches, prefixes, strict=False):
            regions, kept, whole = zip(*batch, strict=True)
            reranker = Reranker(rerank, whole) if rerank else None
            found = caption_regions(
                self.searcher,
                regions,
                attention=attention,
                prefix=own,
                reranker=reranker,
                **decoding,
            )
            pairs = zip(found, kept, strict=True)
            captions += [dataclasses.replace(caption, image=image) for caption, image in pairs]
        return captions

    def _extracted(
        self, sources: Iterable[ImageSource], with_pixels: bool
    ) -> Iterator[tuple[Regions, Path | bytes, ImageSource | None]]:
        """Yield each image's regions, what its caption needs to draw itself, and the image."""
        side = self.extractor.settings.decoded_side
        loaded = (file_or_pixels(source, side) for source in sources)
        for group in chunked(loaded, IMAGES_AT_ONCE, size_in_memory):
            for regions, image in zip(self.extractor.extract(group), group, strict=True):
                # Holding on to the pixels themselves could fill the memory.
                kept = preview(image) if isinstance(image, np.ndarray) else Path(image).absolute()
                yield regions, kept, image if with_pixels else None


class ImageCaptioner(BaseCaptioner, Generic[Model]):
    """An extractor and the `Captioner`, or `Ensemble` of them, that was trained on its regions.

    If the extractor's precision is int8, the model runs in int8 too.

    Example:

    ```python
    captioner = mtsm.ImageCaptioner(extractor, model)
    captioner.caption(["dog.jpg"], beam_size=5)[0].text
    ```
    """

    extractor: "RegionExtractor"
    _int8: "Int8Searcher | None" = None

    def __init__(self, extractor: "RegionExtractor", model: Model) -> None:
        self.extractor, self.model = extractor, model

    @property
    def searcher(self) -> Searcher:
        if self.extractor.settings.precision != "int8":
            return self.model
        if self._int8 is None or self._int8.model is not self.model:
            from mtsm.models.int8 import Int8Searcher

            self._int8 = Int8Searcher(self.model)
        return self._int8


def check_request(
    model: Searcher,
    prefix: str | Sequence[str] | None = None,
    rerank: Rerank | None = None,
    **decoding: Any,
) -> None:
    """Raise now what generation would raise after the extraction."""
    model.prepare_generation()
    settings = model.decoding_with(**decoding)
    model.prompt_inputs(settings)
    if rerank:
        candidate_count(settings)
    for text in {prefix} if isinstance(prefix, str) else set(prefix or ()):
        encode_prefixes([text], model.vocabulary, settings.max_length)


def caption_regions(
    model: Searcher,
    regions: Sequence[Regions],
    *,
    attention: bool = False,
    prefix: str | Sequence[str] | None = None,
    reranker: Reranker | None = None,
    **decoding: Any,
) -> list[Caption]:
    """Caption one batch of images whose regions have been extracted."""
    inputs, tokenizer = pad_regions(regions), model.vocabulary
    settings, prefixes = model.decoding_with(**decoding), one_for_each(prefix or "", len(regions))
    count = candidate_count(settings) if reranker else settings.num_captions
    given: dict[str, Any] = {} if prefix is None else {"prefix": prefix}  # An override may lack it.
    given |= {"num_captions": count} if reranker else {}
    token_ids, scores = (
        np.asarray(x)[:, :count] for x in model.generate(inputs, **decoding | given)
    )
    texts = [
        ["".join(spell(row, typed, tokenizer)) if typed else tokenizer.decode(row) for row in rows]
        for rows, typed in zip(token_ids.tolist(), prefixes, strict=True)
    ]
    order = reranker.order(texts, scores) if reranker else np.indices(scores.shape)[1]
    best_ids = token_ids[np.arange(len(regions)), order[:, 0]]
    weights = None
    if attention:
        weights = _attention(model, inputs | model.prompt_inputs(settings), best_ids)

    captions = []
    for index, (ids, typed) in enumerate(zip(best_ids.tolist(), prefixes, strict=True)):
        rows = order[index, : settings.num_captions]
        best, *others = (Candidate(texts[index][row], float(scores[index, row])) for row in rows)
        candidates = best, *(other for other in others if other.score > -math.inf)
        attended = None
        if weights is not None:
            words = tuple(spell(ids, typed, tokenizer))
            attended = Attention(words, weights[index][: len(words), inputs["region_mask"][index]])
        truncated = ids[-1] == tokenizer.special_ids.end  # A shorter row ends in padding.
        captions.append(Caption(*best, regions[index], candidates, attended, truncated=truncated))
    return captions


def _attention(
    model: Searcher, inputs: dict[str, np.ndarray], token_ids: np.ndarray
) -> np.ndarray | None:
    """Return (images, tokens, regions). A token is chosen at the position before its own."""
    special = model.vocabulary.special_ids
    longest = (token_ids != special.pad).sum(axis=1).max() - 1
    previous = np.pad(
        token_ids[:, : max(longest - 1, 0)], ((0, 0), (1, 0)), constant_values=special.start
    )
    # By its older name, so that an override of either one counts.
    weights = model.region_shares(inputs | {"token_ids": previous[:, None]})
    return None if weights is None else np.asarray(weights)[:, 0]
