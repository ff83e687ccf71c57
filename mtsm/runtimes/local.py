"""What the runtimes in this process share: regions from pixels, and text from a search's tokens."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mtsm.decoding.stepping import Candidates
from mtsm.images.loading import ImageSource, load_image
from mtsm.runtimes.runtime import Generated, Hypothesis, Request, Runtime, Word
from mtsm.settings.groups import DecodeSettings, FeatureSettings
from mtsm.text.prefixes import encode_prefixes, spell
from mtsm.text.tokenizer import Tokenizer
from mtsm.utils.iteration import chunked
from mtsm.vision.regions import Regions, pad_regions

_LARGE_SIDE = 450


class LocalRuntime(Runtime):
    """A subclass writes `extract` and `search`. In an image's place it also takes its regions."""

    options = frozenset({"prefix", "rerank", "keywords", *DecodeSettings.model_fields})
    features: FeatureSettings
    vocabulary: Tokenizer

    def extract(self, images: list[np.ndarray]) -> list[Regions]:
        """Return each image's regions."""
        raise NotImplementedError

    def search(self, inputs: dict[str, Any], request: Request) -> Candidates:
        """Do what `Captioner.generate` does."""
        raise NotImplementedError

    def prepare(self, request: Request) -> None:
        for text in set(request.prefixes):
            encode_prefixes([text], self.vocabulary, request.decoding.max_length)

    def read(self, source: ImageSource) -> np.ndarray:
        pixels = load_image(source, self.features.decoded_side)
        return pixels.copy() if pixels is source else pixels  # A camera fills one array again.

    def generate(self, images: Sequence[Any], request: Request) -> list[Generated]:
        pixels = [image for image in images if not isinstance(image, Regions)]
        extracted = self._extract_in_groups(pixels)
        regions = [image if isinstance(image, Regions) else next(extracted) for image in images]
        found, count = self.search(pad_regions(regions), request), request.decoding.num_captions
        arrays = [np.asarray(x)[:, :count].tolist() for x in found]
        # A subclass's `generate` may return the pair alone.
        each = getattr(found, "token_scores", None)
        arrays.append([[[]] * count] * len(images) if each is None else np.asarray(each)[:, :count])
        hypotheses = map(self._hypotheses, *arrays, request.prefixes or [""] * len(images))
        return list(map(Generated, regions, hypotheses))

    @property
    def has_large_images(self) -> bool:
        """Whether one image takes a processor about a second."""
        sides = self.features.image_size, self.features.detector_size * self.features.boxes
        return max(sides) > _LARGE_SIDE

    def images_at_once(self) -> int:
        """Return how many to extract together. Large ones go by two, to show progress."""
        return 2 if self.has_large_images else self.batch_size

    def _extract_in_groups(self, images: list[np.ndarray]) -> Iterator[Regions]:
        for group in chunked(images, self.images_at_once()):
            regions = self.extract(group)
            self.on_progress(len(group))
            yield from regions

    def _hypotheses(
        self, token_ids: list[list[int]], scores: list[float], token_scores: Any, prefix: str
    ) -> list[Hypothesis]:
        tokenizer, hypotheses = self.vocabulary, list[Hypothesis]()
        for row, score, each in zip(token_ids, scores, token_scores, strict=False):
            if score > -math.inf or not hypotheses:  # A search can find fewer than it has beams.
                parts = spell(row, prefix, tokenizer)
                text = "".join(parts) if prefix else tokenizer.decode(row)
                truncated = row[-1] == tokenizer.special_ids.end  # A shorter row ends in padding.
                hypotheses.append(Hypothesis(text, score, truncated, row, _words(parts, each)))
        return hypotheses


def _words(parts: Sequence[str], token_scores: Sequence[float]) -> tuple[Word, ...]:
    """A word's probability is the product of its tokens', without that of its punctuation."""
    if len(token_scores) < len(parts):
        return ()
    ends = list(itertools.accumulate(map(len, parts)))
    tokens = zip(parts, ends, token_scores, strict=False)
    scores = [(end, x) for part, end, x in tokens if not re.fullmatch(r"\s*[^\w\s]+", part)]
    return tuple(
        Word(word[0], math.exp(sum(x for end, x in scores if word.start() <= end - 1 < word.end())))
        for word in re.finditer("[^ ]+", "".join(parts))
    )
