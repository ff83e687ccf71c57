"""The one loop over images: read, generate, finish, rerank, check."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mtsm.errors import ImageError, SettingsError
from mtsm.images.drawing import preview
from mtsm.images.loading import ImageSource, as_sources, file_of, size_in_memory
from mtsm.inference.caption import Candidate, Caption, Result
from mtsm.inference.checking import checked
from mtsm.inference.finishing import (
    at_whole_sentences,
    prepended,
    within,
)
from mtsm.inference.keywords import keyword_settings, keywords_in
from mtsm.inference.reranking import Rerank, candidate_count, reranked
from mtsm.runtimes.runtime import Attention, Generated, Request, Runtime
from mtsm.text.prefixes import one_for_each
from mtsm.text.sentences import NO_SENTENCE
from mtsm.utils.files import PathLike
from mtsm.utils.iteration import chunked, prefetched
from mtsm.vision.regions import Regions


class Extracted(NamedTuple):
    """An image whose regions come from a store. Reranking is given its `path`."""

    regions: Regions
    path: Any = None


class _Image(NamedTuple):
    loaded: Any  # What the runtime has read, or regions.
    file: PathLike | None
    prefix: Any


class _Options(NamedTuple):
    request: Request
    attention: bool
    rerank: Rerank | None
    check: bool
    num_captions: int  # To keep. Reranking and keywords ask the search for all that it has.
    keywords: Request | None
    prepend: str


def caption_each(
    runtime: Runtime,
    images: ImageSource | Iterable[ImageSource | Extracted],
    *,
    attention: bool = False,
    prefix: str | Sequence[str] | None = None,
    rerank: Rerank | None = None,
    check: bool = False,
    keywords: bool = False,
    prepend: str | None = None,
    **changes: Any,
) -> Iterator[Result]:
    """Refuse a wrong option now, and then yield each image's caption or error, batch by batch."""
    runtime.require(rerank=rerank, keywords=keywords or None)
    if not isinstance(prepend, str | None):
        raise SettingsError(f"`prepend` is a text, not {prepend!r}.")
    decoding, sources = runtime.decoding.changed(**changes), as_sources(images)
    texts = [] if prefix is None else [prefix] if isinstance(prefix, str) else list(prefix)
    prefixes: Iterable[Any] = itertools.repeat(prefix)
    if not isinstance(prefix, str | None):
        if not isinstance(sources, Sequence):
            sources = list(itertools.islice(sources, len(texts) + 1))
        prefixes = one_for_each(texts, len(sources))
    changes |= {"num_captions": candidate_count(decoding)} if rerank else {}
    if keywords and not rerank and not decoding.is_sampling:
        changes |= {"num_captions": max(decoding.beam_size, decoding.num_captions)}
    for_keywords = runtime.request(**keyword_settings(decoding)) if keywords else None
    options = runtime.request(texts, **changes), attention, rerank, check, decoding.num_captions
    finishing = for_keywords, (prepend or "").strip()
    return _results(runtime, _Options(*options, *finishing), sources, prefixes)


def _results(
    runtime: Runtime, options: _Options, sources: Iterable[Any], prefixes: Iterable[Any]
) -> Iterator[Result]:
    read = map(_read, itertools.repeat(runtime), sources, prefixes)
    batches = chunked(read, runtime.batch_size, lambda x: size_in_memory(getattr(x, "loaded", x)))
    # An iterator stays on the caller's thread. So do a few paths: one may be a pipe, and Ctrl-C
    # cannot stop a thread that waits on it.
    reads_ahead = isinstance(sources, Sequence) and len(sources) > runtime.batch_size
    for batch in prefetched(batches) if reads_ahead else batches:
        good = [image for image in batch if not isinstance(image, ImageError)]
        results = iter(_caption_batch(runtime, options, good) if good else ())
        yield from (one if isinstance(one, ImageError) else next(results) for one in batch)


def _read(runtime: Runtime, source: ImageSource | Extracted, prefix: Any) -> _Image | ImageError:
    if isinstance(source, Extracted):
        return _Image(*source, prefix)
    try:
        return _Image(runtime.read(source), file_of(source), prefix)
    except ImageError as error:
        return ImageError(str(error))  # Without its traceback, which holds the file's bytes.


def _caption_batch(runtime: Runtime, options: _Options, images: list[_Image]) -> list[Result]:
    request = options.request._replace(prefixes=[x.prefix for x in images if x.prefix is not None])
    answers = runtime.generate([image.loaded for image in images], request)
    if request.decoding.whole_sentences:
        answers = list(map(_finished, images, answers))
    # A server can refuse an image that was read here, and so can finishing.
    found = [answer for answer in answers if isinstance(answer, Generated)]
    images = [x for x, answer in zip(images, answers, strict=True) if isinstance(answer, Generated)]
    request = request._replace(prefixes=[x.prefix for x in images if x.prefix is not None])
    unranked = [one.hypotheses[0].text for one in found if options.rerank]
    if options.rerank and found:
        found = reranked(options.rerank, [image.file or image.loaded for image in images], found)
    attention: Sequence[Attention | None] = [None] * len(found)
    if options.attention and found:
        attention = runtime.attention(found, request)
    captions = list(map(_caption, itertools.repeat(options.num_captions), images, found, attention))
    if options.check and found:
        captions = checked(captions, [image.loaded for image in images], unranked)
    if options.keywords and found:  # From the regions, so that the extractor runs once.
        lists: Any = runtime.generate([one.regions for one in found], options.keywords)
        is_plain = request.decoding.prompt is None and not request.prefixes
        captions = [
            dataclasses.replace(x, keywords=keywords_in(own.hypotheses[0], [*beams] * is_plain))
            for x, own, (_, beams) in zip(captions, lists, found, strict=True)
        ]
    results = (prepended(one, options.prepend) if options.prepend else one for one in captions)
    return [answer if isinstance(answer, ImageError) else next(results) for answer in answers]


def _finished(image: _Image, answer: Generated | ImageError) -> Generated | ImageError:
    if isinstance(answer, ImageError):
        return answer
    # An evaluation must score every image of its store.
    fallback = answer if isinstance(image.loaded, Regions) else None
    return (
        at_whole_sentences(answer)
        or fallback
        or ImageError(f"{image.file or 'Image'}: {NO_SENTENCE}")
    )


def _caption(count: int, image: _Image, found: Generated, attention: Attention | None) -> Caption:
    best, kept = found.hypotheses[0], found.hypotheses[:count]
    candidates = tuple(Candidate(one.text, one.score) for one in kept)
    picture: Path | bytes | None = Path(image.file).absolute() if image.file else None
    if picture is None and isinstance(image.loaded, np.ndarray):
        picture = preview(image.loaded)  # The pixels themselves could fill the memory.
    return Caption(
        best.text,
        best.score,
        regions=found.regions,
        candidates=candidates,
        attention=attention and within(attention, best.text),
        image=picture,
        truncated=best.truncated,
        words=best.words,
    )
