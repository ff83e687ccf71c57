"""Recognising an image: before its caption as hints, and after it as a second opinion."""

import dataclasses
import functools
from collections.abc import Sequence

from mtsm.concepts.recogniser import Recogniser
from mtsm.concepts.recognition import Recognition, keywords_of
from mtsm.datasets.dataset import Dataset
from mtsm.errors import SettingsError
from mtsm.inference import matching
from mtsm.inference.caption import Caption
from mtsm.runtimes.embedder import Embedder
from mtsm.utils.files import printable

MAX_OWN_CONCEPTS, MAX_NAME_CHARACTERS = 10_000, 100


def own_names(names: Sequence[str]) -> tuple[str, ...]:
    """Return a user's concepts without blanks, odd spacing or repeats."""
    if isinstance(names, str) or not all(isinstance(name, str) for name in names):
        raise SettingsError(f"`concepts` is a list of names, not {names!r:.60}.")
    distinct: dict[str, str] = {}
    for name in filter(None, (" ".join(printable(name).split()) for name in names)):
        if len(name) > MAX_NAME_CHARACTERS:
            raise SettingsError(
                f"A concept's name has at most {MAX_NAME_CHARACTERS} characters: {name:.60}…"
            )
        distinct.setdefault(name.casefold(), name)
    if len(distinct) > MAX_OWN_CONCEPTS:
        raise SettingsError(f"mtsm takes at most {MAX_OWN_CONCEPTS:,} concepts of your own.")
    return tuple(distinct.values())


def recogniser_for(names: tuple[str, ...], precision: str) -> Recogniser:
    """Return the shipped recogniser, with any of the user's own names."""
    if not names:
        return Recogniser.shipped()
    return _with_own(Recogniser.shipped(), names, matching.default_matcher(precision).embedder)


@functools.lru_cache(maxsize=4)  # So that a job's, or a program's, next call embeds no name again.
def _with_own(recogniser: Recogniser, names: tuple[str, ...], embedder: Embedder) -> Recogniser:
    return recogniser.with_own(names, embedder.embed_texts)


def with_hints(dataset: Dataset, precision: str, progress: bool = False) -> Dataset:
    """Give each example that has no hints yet those that captioning would give it."""
    if not (lacking := dataset.filter(lambda example: example.hints is None)):
        return dataset
    embeddings = matching.default_matcher(precision).stored_embeddings(lacking, progress)
    hints = {path: Recognition(Recogniser.shipped(), x).hints for path, x in embeddings.items()}
    examples = (
        dataclasses.replace(x, hints=hints.get(x.path, ())) if x.hints is None else x
        for x in dataset
    )
    return dataclasses.replace(dataset, examples=tuple(examples))


def with_concepts(
    caption: Caption, recognition: Recognition, evidence: str, wants_keywords: bool
) -> Caption:
    """Return the caption with the image's concepts, and with the support of each of its nouns.

    The nouns of `evidence` are candidates for the concepts.
    """
    concepts, nouns = recognition.concepts(evidence), recognition.nouns(caption.text)
    words, start = [], 0
    for word in caption.words:
        end = start + len(word.text)
        own = (noun.support for noun in nouns if noun.start < end and start < noun.end)
        words.append(word._replace(support=min(own, default=None)))
        start = end + 1
    return dataclasses.replace(
        caption,
        words=tuple(words),
        concepts=concepts,
        keywords=list(keywords_of(concepts)) if wants_keywords else None,
        support=min((noun.support for noun in nouns), default=None),
    )
