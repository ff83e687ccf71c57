"""What the runtimes in this process share: regions from pixels, and text from a search's tokens."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mtsm.decoding.stepping import Candidates
from mtsm.images.loading import ImageSource, load_image
from mtsm.runtimes.runtime import Attention, Generated, Hypothesis, Request, Runtime, Word
from mtsm.settings.groups import DecodeSettings, FeatureSettings
from mtsm.text.prefixes import encode_prefixes, spell
from mtsm.text.tokenizer import Tokenizer
from mtsm.utils.iteration import chunked
from mtsm.vision.regions import Extractor, Regions, pad_regions


class LocalRuntime(Runtime):
    """A subclass writes the three methods below. In an image's place it also takes its regions."""

    options = frozenset(
        {"prefix", "prompts", "rerank", "keywords", "concepts", *DecodeSettings.model_fields}
    )
    extractor: Extractor
    vocabulary: Tokenizer

    def prompt_inputs(self, request: Request) -> dict[str, Any]:
        """Return what a language model takes beside the regions. Other models refuse a prompt."""
        raise NotImplementedError

    def search(self, inputs: dict[str, Any], request: Request) -> Candidates:
        """Do what `Captioner.generate` does."""
        raise NotImplementedError

    def attention_weights(self, inputs: dict[str, Any]) -> Any:
        """Do what `Captioner.attention_weights` does."""
        raise NotImplementedError

    @property
    def features(self) -> FeatureSettings:
        """The extractor's settings."""
        return self.extractor.settings

    @property
    def precision(self) -> str:  # type: ignore[override]
        return self.features.precision

    def prepare(self, request: Request) -> None:
        self.prompt_inputs(request)
        for text in set(request.prefixes):
            encode_prefixes([text], self.vocabulary, request.decoding.max_length)

    def read(self, source: ImageSource) -> np.ndarray:
        pixels = load_image(source, self.features.decoded_side, self.features.kept_side)
        return pixels.copy() if pixels is source else pixels  # A camera fills one array again.

    def generate(self, images: Sequence[Any], request: Request) -> list[Generated]:
        pixels = [image for image in images if not isinstance(image, Regions)]
        extracted = self._extract_in_groups(pixels)
        regions = [image if isinstance(image, Regions) else next(extracted) for image in images]
        found, count = self.search(pad_regions(regions), request), request.decoding.num_captions
        arrays = [np.asarray(x)[:, :count].tolist() for x in found]
        each = found.token_scores  # A subclass's `generate` may leave them out.
        arrays.append([[[]] * count] * len(images) if each is None else np.asarray(each)[:, :count])
        hypotheses = map(self._hypotheses, *arrays, request.prefixes or [""] * len(images))
        return list(map(Generated, regions, hypotheses))

    def attention(self, found: Sequence[Generated], request: Request) -> Sequence[Attention | None]:
        rows, special = [one.hypotheses[0].token_ids for one in found], self.vocabulary.special_ids
        # A token is chosen at the position before its own.
        longest = max(sum(token != special.pad for token in row) for row in rows) - 1
        previous = np.array([[[special.start, *row][: max(longest, 1)]] for row in rows], np.int32)
        inputs = pad_regions([one.regions for one in found]) | self.prompt_inputs(request)
        if (weights := self.attention_weights(inputs | {"token_ids": previous})) is None:
            return super().attention(found, request)
        typed = zip(rows, request.prefixes or [""] * len(rows), strict=True)
        spelt = (tuple(spell(row, prefix, self.vocabulary)) for row, prefix in typed)
        return [
            Attention(words, own[0, : len(words), : len(one.regions)])
            for words, own, one in zip(spelt, np.asarray(weights), found, strict=True)
        ]

    def images_at_once(self) -> int:
        """Return how many to extract together. Large ones go by two, to show progress."""
        return 2 if self.features.has_large_images else self.batch_size

    def _extract_in_groups(self, images: list[np.ndarray]) -> Iterator[Regions]:
        for group in chunked(images, self.images_at_once()):
            regions = self.extractor.extract(group)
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
