"""What training will see of a data set."""

import collections
import logging
from typing import Any

from mtsm.config import TextSettings
from mtsm.datasets.dataset import Dataset
from mtsm.errors import DatasetError, ImageError
from mtsm.images import load_image
from mtsm.progress import progress_bar
from mtsm.text.normalization import tokenize
from mtsm.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)


def inspect_dataset(
    dataset: Dataset, settings: TextSettings, *, progress: bool = True
) -> dict[str, Any]:
    """Count the images and captions, decode every image, and build the vocabulary."""
    splits = {name: dataset.split(name) for name in dataset.splits}
    lengths = [len(words) for words in tokenize(dataset.captions)]
    return {
        "format": dataset.format,
        "images": len(dataset),
        "captions": len(lengths),
        "splits": {
            name: {"images": len(split), "captions": len(split.captions)}
            for name, split in splits.items()
        },
        "images_in_no_split": sum(example.split is None for example in dataset),
        "caption_words": {
            "mean": sum(lengths) / max(len(lengths), 1),
            "longest": max(lengths, default=0),
            "captions_cut": sum(length > settings.max_length for length in lengths),
        },
        "vocabulary": _vocabulary(splits["train"], settings) if "train" in splits else None,
    } | _unusable_images(dataset, progress)


def _vocabulary(training: Dataset, settings: TextSettings) -> dict[str, Any] | None:
    try:
        vocabulary = Vocabulary.build(training.captions, **settings.model_dump())
    except DatasetError as error:
        logger.warning("%s", error)
        return None
    known = collections.Counter(
        word in vocabulary for words in tokenize(training.captions) for word in words
    )
    return {"words": len(vocabulary.words), "unknown_share": known[False] / known.total()}


def _unusable_images(dataset: Dataset, progress: bool) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {"missing_images": [], "unreadable_images": []}
    with progress_bar(len(dataset), "Reading", "image", progress) as bar:
        for example in dataset:
            try:
                load_image(example.path)
            except ImageError as error:
                logger.warning("%s It is passed over.", error)
                kind = "unreadable_images" if example.path.exists() else "missing_images"
                names[kind].append(example.name)
            bar.update()
    return names
