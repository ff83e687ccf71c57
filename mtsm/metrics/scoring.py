"""Score captions against references."""

import dataclasses
import json
import logging
import math
import unicodedata
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

from mtsm.datasets.cleaning import Cleaner
from mtsm.datasets.dataset import ImageId
from mtsm.datasets.images.ids import match_ids
from mtsm.datasets.tables.language import has_lists_of_words
from mtsm.errors import DatasetError, ScoringError, SettingsError
from mtsm.metrics import java, tokenizer
from mtsm.metrics.coco import bleu_statistics
from mtsm.metrics.metric import Corpus, Result, get_metric, metric_names
from mtsm.metrics.units import Unit, choose_units

_SAMPLE = 200

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Scores(Mapping[str, float | None]):
    """Scores times 100, as the papers give them. `scores["CIDEr"]` reads from `overall`.

    Attributes:
        overall: Every metric. One that could not run is None.
        per_image: The same for each image id that was scored.
        captions: The caption of each image id.
        bleu_counts: For `mtsm.compare`: each scored image's matching 1- to 4-grams, all its 1- to
            4-grams, and the length of the nearest reference.
        by_characters: Whether captions were compared by their characters, and not by words.

    Example:

    ```python
    scores = mtsm.score({7: "A dog runs."}, {7: ["A dog runs."]}, use_java=False)
    scores["METEOR"], scores.per_image[7]["ROUGE-L"]  # (None, 100.0)
    ```
    """

    overall: dict[str, float | None]
    per_image: dict[ImageId, dict[str, float | None]] = dataclasses.field(repr=False)
    captions: dict[ImageId, str] = dataclasses.field(repr=False)
    bleu_counts: dict[ImageId, list[int]] = dataclasses.field(
        default_factory=dict, repr=False, compare=False
    )
    by_characters: bool = dataclasses.field(default=False, repr=False, compare=False)

    def __getitem__(self, metric: str) -> float | None:
        return self.overall[metric]

    def __iter__(self) -> Iterator[str]:
        return iter(self.overall)

    def __len__(self) -> int:
        return len(self.overall)


def score(
    captions: Mapping[ImageId, str],
    references: Mapping[ImageId, Sequence[str]],
    *,
    names: Mapping[ImageId, str] | None = None,
    characters: bool = False,
    use_java: bool = True,
    spice: bool = False,
    verbatim: Container[str] = (),
) -> Scores:
    """Score one caption for each image. `references` may cover other images too.

    Args:
        captions: By an id of `references`, as a number or as text, or by the image's file name.
        references: The captions of each image id.
        names: The file name of each image id, where that is not the id itself.
        characters: Compare characters in any script. One without spaces always is.
        use_java: Without it, METEOR and SPICE are None, and mtsm's own tokeniser is used.
        spice: Also compute SPICE, which is slow, and downloads 390 MB on first use.
        verbatim: Texts to score as they stand. HTML and the like are removed from the others.

    Example:

    ```python
    references = {"dog.jpg": ["A dog runs on a beach.", "A brown dog is running."]}
    scores = mtsm.score({"dog.jpg": "A dog runs on a lawn."}, references, use_java=False)
    round(scores["BLEU-1"])  # 83
    ```
    """
    metrics, cleaner = usable_metrics(use_java, spice), Cleaner()

    def clean(text: Any) -> Sequence[Any]:  # `score_with` names what is no text.
        return cleaner([text], verbatim) or [""] if isinstance(text, str) else [text]

    captions = {key: clean(text)[0] for key, text in captions.items()}
    references = {
        key: [one for text in _as_list(own) for one in clean(text)]
        for key, own in references.items()
    }
    cleaner.report("the predictions or the references")
    return score_with(metrics, captions, references, names, characters, use_java, logger.warning)


def usable_metrics(use_java: bool, spice: bool = False) -> list[str]:
    """Return the metrics that can run here. Warn of the others, or raise if one was asked for."""
    if spice and not use_java:
        raise SettingsError("SPICE is a Java program, so `spice` needs `use_java`.")
    usable = []
    for name in metric_names():
        metric = get_metric(name)
        if (metric.needs_java and not use_java) or (metric.on_request and not spice):
            continue
        try:
            metric.check()
            usable.append(name)
        except ScoringError as error:
            if metric.on_request:
                raise ScoringError(f"{name} cannot run: {error}.") from None
            logger.warning("%s is null: %s.", name, error)
    return usable


def score_with(
    metrics: Sequence[str],
    captions: Mapping[ImageId, str],
    references: Mapping[ImageId, Sequence[str]],
    names: Mapping[ImageId, str] | None,
    characters: bool,
    use_java: bool,
    note: Callable[[str], object],
) -> Scores:
    """Do what `score` does, with these metrics. `note` gets what a reader of the scores needs."""
    if not captions:
        raise DatasetError("There are no captions to score.")
    references = {key: _as_list(own) for key, own in references.items()}
    ids = match_ids(captions, references, names or {})
    if missing := [key for key in captions if key not in ids or not references[ids[key]]]:
        raise DatasetError(
            f"{len(missing):,} of the {len(captions):,} predicted images have no references, such "
            f"as {missing[0]!r}. Check that the predictions and references are of one data set."
        )
    groups = [[caption, *references[ids[key]]] for key, caption in captions.items()]
    if wrong := [text for group in groups for text in group if not isinstance(text, str)]:
        raise DatasetError(f"A caption or a reference is text, and not {wrong[0]!r:.60}.")
    if has_lists_of_words([json.dumps(group[1:]) for group in groups[:_SAMPLE]]):
        note("The references look like lists of words, and each word counts as one. Join them.")
    # Java cannot be sent a lone surrogate, and é must match é however it was typed.
    groups = [
        [unicodedata.normalize("NFC", text.encode(errors="replace").decode()) for text in group]
        for group in groups
    ]
    units = [Unit.CHARACTERS] * len(groups) if characters else choose_units(groups)
    if (by_characters := Unit.CHARACTERS in units) and not characters:
        note("Captions in a script without spaces are compared by characters, and not by words.")
    groups, use_java = _tokenize(groups, units, use_java)
    corpus = Corpus([one[0] for one in groups], [one[1:] for one in groups], [*captions.values()])
    if not any(map(any, corpus.references)):
        raise DatasetError("The references have no words.")
    results, reported = dict(_results(metrics, corpus, use_java, note)), metric_names()

    def row(index: int | None) -> dict[str, float | None]:
        values = {
            name: 100 * float(overall if index is None else each[index])
            for name, (overall, each) in results.items()
        }
        known = {name: None if math.isnan(x) else x for name, x in values.items()}
        return dict.fromkeys(reported) | known

    per_image = {image_id: row(index) for index, image_id in enumerate(captions)}
    counts = dict(zip(captions, bleu_statistics(corpus).counts, strict=True))
    return Scores(row(None), per_image, dict(captions), counts, by_characters)


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _tokenize(
    groups: list[list[str]], units: list[Unit], use_java: bool
) -> tuple[list[list[str]], bool]:
    """Return each text as tokens joined by spaces, and whether Java can be used."""
    pairs = list(zip(groups, units, strict=True))
    latin = [text for group, unit in pairs if unit is Unit.LATIN_WORDS for text in group]
    tokenized: Iterator[str] = map(tokenizer.tokenize, latin)
    if use_java and latin:
        try:
            tokenized = iter(java.tokenize(latin))
        except ScoringError as error:
            logger.warning(
                "%s, so METEOR is null and the other scores use mtsm's own tokeniser. "
                "They can differ slightly from COCO's; install Java for scores to publish.",
                error,
            )
            use_java = False
    by_unit: dict[Unit, Callable[[str], str]] = {
        Unit.LATIN_WORDS: lambda _: next(tokenized),
        Unit.OTHER_WORDS: tokenizer.tokenize,
        Unit.CHARACTERS: tokenizer.split_characters,
    }
    return [list(map(by_unit[unit], group)) for group, unit in pairs], use_java


def _results(
    metrics: Sequence[str], corpus: Corpus, use_java: bool, note: Callable[[str], object]
) -> Iterator[tuple[str, Result]]:
    """Yield the name and the result of each metric that can run, and of its parts."""
    for name in metrics:
        metric = get_metric(name)
        if metric.needs_java and not use_java:
            continue
        try:
            parts = metric.score_parts(corpus)
        except ScoringError as error:
            note(f"{name} is null: {error}.")
            continue
        if len(per_image := parts[""][1]) != len(corpus.captions):
            raise ScoringError(
                f"{name} must give a value for each of {len(corpus.captions):,} images, and gave "
                f"{len(per_image):,}."
            )
        yield from ((name + suffix, result) for suffix, result in parts.items())
