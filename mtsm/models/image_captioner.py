"""Images in, captions out."""

import dataclasses
import itertools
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
from mtsm.text.prefixes import encode_prefixes, one_for_each, spell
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
        prefix: str | Sequence[str] | None = None,
        **decoding: Any,
    ) -> list[Caption]:
        """Caption paths, encoded images, PIL images or arrays.

        Args:
            attention: Each caption also says which regions each of its words attended to.
            prefix: The captions' first words: one text, or one an image.
            decoding: The `decode` settings, such as `beam_size` or a language model's `prompt`.
        """
        sources = as_sources(images)
        prefixes: Iterable[Any] = itertools.repeat(prefix)
        if prefix is not None and not isinstance(prefix, str):
            sources = list(sources)
            prefix = one_for_each(prefix, len(sources))
            prefixes = chunked(prefix, BATCH_SIZE)
        check_request(self.model, prefix, **decoding)
        captions = []
        for batch, own in zip(
            chunked(self._extracted(sources), BATCH_SIZE), prefixes, strict=False
        ):
            regions, kept = zip(*batch, strict=True)
            found = caption_regions(
                self.model, regions, attention=attention, prefix=own, **decoding
            )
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


def check_request(model: Generator, prefix: str | Sequence[str] | None, **decoding: Any) -> None:
    """Raise now what generation would raise after the extraction."""
    model.prepare_generation()
    settings = model.decoding_with(**decoding)
    model.prompt_inputs(settings)
    for text in {prefix} if isinstance(prefix, str) else set(prefix or ()):
        encode_prefixes([text], model.vocabulary, settings.max_length)


def caption_regions(
    model: Generator,
    regions: Sequence[Regions],
    *,
    attention: bool = False,
    prefix: str | Sequence[str] | None = None,
    **decoding: Any,
) -> list[Caption]:
    """Caption one batch of images whose regions have been extracted."""
    inputs, tokenizer, settings = (
        pad_regions(regions),
        model.vocabulary,
        model.decoding_with(**decoding),
    )
    given: dict[str, Any] = {} if prefix is None else {"prefix": prefix}  # An override may lack it.
    found = model.generate(inputs, **decoding, **given)
    token_ids, scores = (x.numpy()[:, : settings.num_captions] for x in found)
    weights = None
    if attention:
        weights = _attention(model, inputs | model.prompt_inputs(settings), token_ids[:, 0])

    captions = []
    for index, typed in enumerate(one_for_each(prefix or "", len(regions))):
        rows = token_ids[index].tolist()
        texts = [
            "".join(spell(row, typed, tokenizer)) if typed else tokenizer.decode(row)
            for row in rows
        ]
        best, *others = map(Candidate, texts, scores[index].tolist())
        candidates = best, *(other for other in others if other.score > -math.inf)
        attended = None
        if weights is not None:
            words = tuple(spell(rows[0], typed, tokenizer))
            attended = Attention(words, weights[index][: len(words), inputs["region_mask"][index]])
        truncated = rows[0][-1] == tokenizer.special_ids.end  # A shorter row ends in padding.
        captions.append(Caption(*best, regions[index], candidates, attended, truncated=truncated))
    return captions


def _attention(
    model: Generator, inputs: dict[str, np.ndarray], token_ids: np.ndarray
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


def _file_or_pixels(source: ImageSource) -> PathLike | np.ndarray:
    if isinstance(source, str | os.PathLike) and is_file(source):
        return source
    return load_image(source)
