"""Score captions against references."""

import dataclasses
import itertools
import logging
import unicodedata
from collections.abc import Iterator, Mapping, Sequence

from mtsm.datasets.dataset import ImageId
from mtsm.datasets.image_ids import match_ids
from mtsm.errors import DatasetError, ScoringError
from mtsm.metrics import java, tokenizer
from mtsm.metrics.coco import bleu_statistics
from mtsm.metrics.metric import Corpus, Result, get_metric
from mtsm.settings.seams import METRICS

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
    """

    overall: dict[str, float | None]
    per_image: dict[ImageId, dict[str, float | None]] = dataclasses.field(repr=False)
    captions: dict[ImageId, str] = dataclasses.field(repr=False)
    bleu_counts: dict[ImageId, list[int]] = dataclasses.field(
        default_factory=dict, repr=False, compare=False
    )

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
) -> Scores:
    """Score one caption for each image. `references` may cover other images too.

    Args:
        captions: By an id of `references`, as a number or as text, or by the image's file name.
        references: The captions of each image id.
        names: The file name of each image id, where that is not the id itself.
        characters: Compare characters, for a language that is written without spaces.
        use_java: Without it, METEOR and SPICE are None, and mtsm's own tokeniser is used.
    """
    if not captions:
        raise DatasetError("There are no captions to score.")
    references = {key: [own] if isinstance(own, str) else own for key, own in references.items()}
    ids = match_ids(captions, references, names or {})
    if missing := [key for key in captions if key not in ids or not references[ids[key]]]:
        raise DatasetError(
            f"{len(missing):,} of the {len(captions):,} predicted images have no references, such "
            f"as {missing[0]!r}. Check that the predictions and references are of one data set."
        )
    groups = [[caption, *references[ids[key]]] for key, caption in captions.items()]
    # Java cannot be sent a lone surrogate, and é must match é however it was typed.
    flat = (text.encode(errors="replace").decode() for group in groups for text in group)
    plain = [unicodedata.normalize("NFC", text) for text in flat]
    texts: Iterator[str]
    if characters:
        texts = map(tokenizer.split_characters, plain)
    else:
        texts, use_java = _tokenize(plain, use_java)
    groups = [list(itertools.islice(texts, len(group))) for group in groups]
    corpus = Corpus([group[0] for group in groups], [group[1:] for group in groups])
    if not any(map(any, corpus.references)):
        raise DatasetError("The references have no words.")
    results, reported = dict(_results(corpus, use_java)), list(METRICS)

    def row(index: int | None) -> dict[str, float | None]:
        values = {
            name: 100 * float(overall if index is None else each[index])
            for name, (overall, each) in results.items()
        }
        return {name: values.get(name) for name in reported}

    per_image = {image_id: row(index) for index, image_id in enumerate(captions)}
    counts = dict(zip(captions, bleu_statistics(corpus).counts, strict=True))
    return Scores(row(None), per_image, dict(captions), counts)


def _tokenize(texts: list[str], use_java: bool) -> tuple[Iterator[str], bool]:
    if use_java:
        try:
            return iter(java.tokenize(texts)), True
        except ScoringError as error:
            logger.warning(
                "%s, so METEOR and SPICE are null and the other scores use mtsm's own tokeniser. "
                "They can differ slightly from COCO's; install Java for scores to publish.",
                error,
            )
    return map(tokenizer.tokenize, texts), False


def _results(corpus: Corpus, use_java: bool) -> Iterator[tuple[str, Result]]:
    """Yield the name and the result of each metric that can run."""
    for name in METRICS:
        metric = get_metric(name)
        if metric.needs_java and not use_java:
            continue
        try:
            overall, per_image = metric.score(corpus)
        except ScoringError as error:
            logger.warning("%s is null: %s.", name, error)
            continue
        if len(per_image) != len(corpus.captions):
            raise ScoringError(
                f"{name} must give a value for each of {len(corpus.captions):,} images, and gave "
                f"{len(per_image):,}."
            )
        yield name, (overall, per_image)
