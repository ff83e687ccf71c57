"""The one loop over images: read, recognise, generate, finish, rerank, check."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mtsm.concepts.recognition import Recognition
from mtsm.errors import ImageError
from mtsm.images.drawing import preview
from mtsm.images.loading import ImageSource, as_sources, file_of, size_in_memory
from mtsm.inference import matching
from mtsm.inference.caption import Candidate, Caption, Result
from mtsm.inference.checking import Check, checked
from mtsm.inference.finishing import at_whole_sentences, prepended, within
from mtsm.inference.options import CaptionOptions
from mtsm.inference.pruning import pruned
from mtsm.inference.recognising import own_names, recogniser_for, with_concepts
from mtsm.inference.reranking import candidate_count, reranked
from mtsm.runtimes.embedder import embed_images
from mtsm.runtimes.runtime import Attention, Generated, Request, Runtime
from mtsm.text.prefixes import as_typed, one_for_each
from mtsm.text.prompts import hinted_prompt
from mtsm.text.sentences import NO_SENTENCE
from mtsm.text.subwords import CAPTION_PROMPT
from mtsm.utils.files import PathLike
from mtsm.utils.iteration import chunked, prefetched
from mtsm.vision.regions import Regions


class Extracted(NamedTuple):
    """An image whose regions come from a store. Its `path` is read if its `embedding` is needed."""

    regions: Regions
    path: Any = None
    embedding: np.ndarray | None = None


@dataclasses.dataclass
class _Image:
    """One image on its way through the loop. Each step adds to it, or gives it an error.

    Attributes:
        loaded: What the runtime has read, or regions.
        source: What the embedder reads: those pixels, or else what the caller gave.
        first_choice: The model's own best text, if reranking may have put another first.
    """

    prefix: str | None
    prompt: str | None
    file: PathLike | None = None
    loaded: Any = None
    source: Any = None
    embedding: Any = None
    recognition: Any = None
    found: Generated = dataclasses.field(init=False)
    first_choice: str | None = None
    caption: Caption = dataclasses.field(init=False)
    error: ImageError | None = None


def caption_each(
    runtime: Runtime, images: ImageSource | Iterable[ImageSource | Extracted], **arguments: Any
) -> Iterator[Result]:
    """Refuse a wrong option now, and then yield each image's caption or error, batch by batch."""
    options, sources = CaptionOptions.of(**arguments), as_sources(images)
    each: list[Iterable[str | None]] = []
    for name, texts in ("prefix", options.prefix), ("prompt", options.prompt):
        if isinstance(texts, str | None):
            each.append(itertools.repeat(texts))
            continue
        if not isinstance(sources, Sequence):
            sources = list(itertools.islice(sources, len(texts) + 1))
        each.append(one_for_each(texts, len(sources), name))
    return _Loop(runtime, options).results(sources, *each)


class _Loop:
    def __init__(self, runtime: Runtime, options: CaptionOptions) -> None:
        self.names = () if options.concepts is None else own_names(options.concepts)
        asked = {"keywords": options.keywords or None, "concepts": self.names or None}
        runtime.require(rerank=options.rerank, **asked)
        self.runtime, self.options = runtime, options
        prefixes, prompts = map(_texts, (options.prefix, options.prompt))
        # The settings need to know only that there is a prompt. Each image's own replaces this one.
        has_own_prompts = not isinstance(options.prompt, str | None)
        changes = options.changes | {
            "prompt": CAPTION_PROMPT if has_own_prompts else options.prompt
        }
        decoding = runtime.decoding.changed(**changes)
        self.num_captions = decoding.num_captions  # The search may be asked for more.
        if options.rerank:
            changes["num_captions"] = candidate_count(decoding)
        self.is_pruned = decoding.style == "detailed" and decoding.is_hinted
        self.is_asked = decoding.prompt != runtime.decoding.prompt
        self.recognises = decoding.is_hinted or options.check or any(asked.values())
        self.request = runtime.request(prefixes, prompts if has_own_prompts else (), **changes)

    def results(self, sources: Iterable[Any], *texts: Iterable[str | None]) -> Iterator[Result]:
        images, size = map(self._read, sources, *texts), self.runtime.batch_size
        batches = chunked(images, size, lambda image: size_in_memory(image.loaded))
        # An iterator stays on the caller's thread. So do a few paths: one may be a pipe, and Ctrl-C
        # cannot stop a thread that waits on it.
        reads_ahead = isinstance(sources, Sequence) and len(sources) > size
        steps = [self._generate, self._rerank, self._make_captions]
        if self.request.decoding.is_hinted:
            steps = [self._recognise, self._give_hints, *steps]
        elif self.recognises:  # After the search, since a server may refuse an image.
            steps.append(self._recognise)
        if self.recognises:
            steps += [self._add_concepts, self._check]
        for batch in prefetched(batches) if reads_ahead else batches:
            for step in steps:
                if good := [image for image in batch if not image.error]:
                    step(good)
            for image in batch:
                yield image.error or prepended(image.caption, self.options.prepend)

    def _read(self, source: ImageSource | Extracted, prefix: Any, prompt: Any) -> _Image:
        if isinstance(source, Extracted):
            return _Image(
                prefix, prompt, source.path, source.regions, source.path, source.embedding
            )
        try:
            loaded = self.runtime.read(source)
            pixels = loaded if isinstance(loaded, np.ndarray) else source
            return _Image(prefix, prompt, file_of(source), loaded, pixels)
        except ImageError as error:  # A new one, since its traceback holds the file's bytes.
            return _Image(prefix, prompt, error=ImageError(str(error)))

    def _request_for(self, images: list[_Image]) -> Request:
        has_own_prompts = self.request.prompts or self.request.decoding.is_hinted
        return self.request._replace(
            prefixes=[image.prefix for image in images if image.prefix is not None],
            prompts=[image.prompt for image in images if image.prompt and has_own_prompts],
        )

    def _recognise(self, images: list[_Image]) -> None:
        if new := [image for image in images if image.embedding is None]:
            default = matching.default_matcher(self.runtime.precision).embedder
            tower = self.runtime.image_tower or default.extractor
            embeddings = embed_images(tower, [image.source for image in new])
            for image, embedding in zip(new, embeddings, strict=True):
                image.embedding = embedding
        recogniser = recogniser_for(self.names, self.runtime.precision)
        for image in images:
            image.recognition = Recognition(recogniser, image.embedding)

    def _give_hints(self, images: list[_Image]) -> None:
        for image in images:
            image.prompt = hinted_prompt(image.recognition.hints)

    def _generate(self, images: list[_Image]) -> None:
        answers = self.runtime.generate([x.loaded for x in images], self._request_for(images))
        for image, answer in zip(images, answers, strict=True):
            if isinstance(answer, ImageError):  # A server can refuse an image that was read here.
                image.error = answer
            elif not self.request.decoding.whole_sentences:
                image.found = answer
            elif finished := at_whole_sentences(answer):
                image.found = finished
            elif isinstance(image.loaded, Regions):  # An evaluation must score every image.
                image.found = answer
            else:
                image.error = ImageError(f"{image.file or 'Image'}: {NO_SENTENCE}")

    def _rerank(self, images: list[_Image]) -> None:
        if self.options.rerank:
            pairs = [(image.file or image.source, image.found) for image in images]
            for image, found in zip(images, reranked(self.options.rerank, pairs), strict=True):
                image.first_choice, image.found = image.found.hypotheses[0].text, found

    def _make_captions(self, images: list[_Image]) -> None:
        attention: Sequence[Attention | None] = [None] * len(images)
        if self.options.attention:
            attention = self.runtime.attention([x.found for x in images], self._request_for(images))
        for image, own in zip(images, attention, strict=True):
            image.caption = _caption(image, own, self.num_captions)

    def _add_concepts(self, images: list[_Image]) -> None:
        for image in images:
            caption, seen, typed = image.caption, image.recognition, as_typed(image.prefix or "")
            caption = pruned(caption, seen, len(typed)) if self.is_pruned else caption
            # Only words that the model chose freely are evidence. An answer can say "no dog", and
            # a squirrel that may not be named becomes a dog.
            is_free = not self.is_asked and not seen.shows_any(self.request.decoding.avoid)
            evidence = caption.text[len(typed) :] if is_free else ""
            image.caption = with_concepts(caption, seen, evidence, self.options.keywords)

    def _check(self, images: list[_Image]) -> None:
        if self.options.check:
            checks = [Check(image.embedding, image.caption, image.first_choice) for image in images]
            for image, caption in zip(images, checked(checks, self.runtime.precision), strict=True):
                image.caption = caption


def _texts(value: str | Sequence[str] | None) -> list[str]:
    return [] if value is None else [value] if isinstance(value, str) else list(value)


def _caption(image: _Image, attention: Attention | None, count: int) -> Caption:
    best, kept = image.found.hypotheses[0], image.found.hypotheses[:count]
    picture: Path | bytes | None = Path(image.file).absolute() if image.file else None
    if picture is None and isinstance(image.loaded, np.ndarray):
        picture = preview(image.loaded)  # The pixels themselves could fill the memory.
    return Caption(
        best.text,
        best.score,
        regions=image.found.regions,
        candidates=tuple(Candidate(one.text, one.score) for one in kept),
        attention=attention and within(attention, best.text),
        image=picture,
        truncated=best.truncated,
        words=best.words,
    )
