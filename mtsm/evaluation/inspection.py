"""What training will see of a data set."""

import collections
import contextlib
import heapq
import logging
import operator
from collections.abc import Collection, Sequence
from typing import Any

from mtsm.datasets.dataset import Dataset, Example
from mtsm.errors import DatasetError, ImageError
from mtsm.evaluation.adaptation import adaptations
from mtsm.images.loading import image_exists, load_image
from mtsm.settings.groups import Settings, TextSettings
from mtsm.text.normalization import tokenize
from mtsm.text.tokenizer import build_tokenizer, counts_words
from mtsm.utils.progress import progress_bar

_MIN_WORST = 30

logger = logging.getLogger(__name__)


def inspect_dataset(
    dataset: Dataset,
    settings: Settings | TextSettings,
    *,
    keep: Collection[str] = (),
    progress: bool = True,
) -> dict[str, Any]:
    """Decode every image, count the captions, and build the vocabulary.

    A full `Settings` is adapted as in training, except for the settings named in `keep`.
    """
    images = _inspect_images(dataset, progress)
    adapted = []
    if isinstance(settings, Settings):
        adapted = adaptations(settings, dataset, keep)
        settings = settings.override({change.name: change.value for change in adapted}).text
    splits = {name: dataset.split(name) for name in dataset.splits}
    unit, lengths = _lengths(dataset.captions, settings)
    return {
        "format": dataset.format,
        "columns": dict(dataset.columns),
        "images": len(dataset),
        "captions": len(lengths),
        "splits": {
            name: {"images": len(split), "captions": len(split.captions)}
            for name, split in splits.items()
        },
        "images_in_no_split": sum(example.split is None for example in dataset),
        "images_without_captions": sum(not example.captions for example in dataset),
        "caption_words": {
            "unit": unit,
            "mean": sum(lengths) / max(len(lengths), 1),
            "longest": max(lengths, default=0),
            "captions_cut": sum(length > settings.max_length for length in lengths),
        },
        "vocabulary": _vocabulary(splits["train"], settings) if "train" in splits else None,
        "adapted_settings": [change._asdict() for change in adapted],
    } | images


def warn_of_losses(dataset: Dataset, settings: TextSettings) -> None:
    """Warn of the training captions that will be cut, and of copies of an image in two splits."""
    captions = dataset.split("train").captions  # A token has a byte at least.
    long = [text for text in captions if len(text.encode(errors="replace")) > settings.max_length]
    unit, lengths = _lengths(long, settings) if long else ("", [])
    if cut := sum(length > settings.max_length for length in lengths):
        logger.warning(
            "Training captions that are cut to %d %s: %d. To keep them whole, give --set "
            "text.max_length=%d, and the same for decode.max_length.",
            *(settings.max_length, unit, cut, max(lengths)),
        )
    by_key = collections.defaultdict(list)
    for example in dataset.filter(lambda example: example.split):
        with contextlib.suppress(ImageError):  # Extraction names it.
            by_key[example.key()].append(example)
    if leaked := [group for group in by_key.values() if len({one.split for one in group}) > 1]:
        logger.warning(
            "Images that are in two splits, which inflates the scores: %d, such as %s.",
            *(len(leaked), " = ".join(f"{one.name} in {one.split}" for one in leaked[0][:5])),
        )


def worst_captions(
    dataset: Dataset, matches: Sequence[Sequence[float | None]]
) -> list[dict[str, Any]]:
    """Return the tenth of the captions that match worst, or at least 30, the worst first."""
    rows = [
        {"image": example.name, "split": example.split, "caption": caption, "match": value}
        for example, values in zip(dataset, matches, strict=True)
        # A caption that an image has several times is listed once.
        for caption, value in dict(zip(example.captions, values, strict=True)).items()
        if value is not None
    ]
    return heapq.nsmallest(max(len(rows) // 10, _MIN_WORST), rows, operator.itemgetter("match"))


def _lengths(captions: list[str], settings: TextSettings) -> tuple[str, list[int]]:
    """Return what `text.max_length` counts, and how many of that each caption has."""
    if not counts_words(settings):
        return "tokens", list(map(len, build_tokenizer(captions, settings).to_ids(captions)))
    unit = "characters" if settings.characters else "words"
    return unit, list(map(len, tokenize(captions, settings)))


def _vocabulary(training: Dataset, settings: TextSettings) -> dict[str, Any] | None:
    try:
        tokenizer = build_tokenizer(training.captions, settings)
    except DatasetError as error:
        logger.warning("%s", error)
        return None
    reserved = set(tokenizer.special_ids.reserved)
    is_unknown = [
        token_id in reserved for ids in tokenizer.to_ids(training.captions) for token_id in ids
    ]
    return {"words": len(tokenizer.words), "unknown_share": sum(is_unknown) / len(is_unknown)}


def _inspect_images(dataset: Dataset, progress: bool) -> dict[str, list[Any]]:
    names: dict[str, list[Any]] = {"missing_images": [], "unreadable_images": []}
    by_key: dict[str, list[Example]] = collections.defaultdict(list)
    with progress_bar(len(dataset), "Reading", "image", progress) as bar:
        for example in dataset.in_reading_order():
            try:
                load_image(example.path)
                by_key[example.key()].append(example)
            except ImageError as error:
                logger.warning("%s It is passed over.", error)
                kind = "unreadable_images" if image_exists(example.path) else "missing_images"
                names[kind].append(example.name)
            bar.update()
    return names | {
        "duplicate_images": [
            [example.name for example in group]
            for group in by_key.values()
            if len({example.path for example in group}) > 1
        ],
        "images_in_two_splits": [
            [{"image": example.name, "split": example.split} for example in group]
            for group in by_key.values()
            if len({example.split for example in group} - {None}) > 1
        ],
    }
