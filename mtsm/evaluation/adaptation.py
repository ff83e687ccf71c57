"""Adapt a preset to a small data set, or to a language written without spaces."""

import collections
import itertools
import logging
import math
import re
from collections.abc import Collection
from typing import Any, NamedTuple

from mtsm.datasets.dataset import Dataset
from mtsm.settings.groups import Settings, TextSettings
from mtsm.text.normalization import tokenize
from mtsm.text.tokenizer import Tokenizer, build_tokenizer, counts_words
from mtsm.utils.scripts import are_unspaced

_FEW_CAPTIONS = 1000
_MAX_UNKNOWN_FRACTION = 0.1
_MIN_STEPS_PER_EPOCH = 8
_MAX_EPOCHS = 30
_MAX_TOKENS = 200
_FEW_VALIDATION_IMAGES = 20
_FEW_NEW_WORDS, _GENTLE_RATE = 0.15, 1e-4
# What the papers' vocabulary would change the meaning of: a price, a measure, a sign, C++, a French
# elision. COCO and Flickr8k have these in under a hundredth of their captions.
_NEEDS_VERBATIM = re.compile(
    r"\d[.,:/×]\d|\d ?[%°″]|\d[\"']|[$€£¥₹] ?\d|\d ?[$€]|(?<!\w)[-−+±#]\d|\w\+\+"
    r"|\b[ldj]['’][^\W\d]{2}"
)
_MAX_MANGLED = 0.01

logger = logging.getLogger(__name__)


class Adaptation(NamedTuple):
    """One setting's new value, and why."""

    name: str
    value: Any
    reason: str

    def __str__(self) -> str:
        return f"{self.name} is {str(self.value).lower()}, because {self.reason}."


def adaptations(
    settings: Settings, dataset: Dataset, keep: Collection[str] = (), known: Tokenizer | None = None
) -> list[Adaptation]:
    """Return the changes that the data set calls for. Settings named in `keep` never change.

    `known` is the tokenizer of the model that is fine-tuned.
    """
    captioned = dataset.filter(lambda example: example.captions)
    if "train" not in captioned.splits:
        return []
    training, changes = captioned.split("train"), []

    def change(name: str, value: Any, reason: str) -> None:
        nonlocal settings
        if name not in keep and value != settings.flatten()[name]:
            changes.append(Adaptation(name, value, reason))
            settings = settings.override({name: value})

    captions, has_words = training.captions, counts_words(settings.text)
    if are_unspaced(captions):
        change("text.characters", True, "most captions are written without spaces")
        if has_words and not settings.text.characters:
            logger.warning("Without text.characters, a sentence with no spaces is one word.")
    exact = list(filter(_NEEDS_VERBATIM.search, captions))
    if has_words and not settings.text.verbatim and len(exact) > _MAX_MANGLED * len(captions):
        if known is None:
            change("text.verbatim", True, f"captions such as {exact[0]!r:.60} need their signs")
        else:
            logger.warning(
                "The starting model has no signs or capitals, which captions such as %.60r need. "
                "`--from general` keeps them.",
                exact[0],
            )
    if settings.text.characters or not has_words:
        rows = captions if has_words else build_tokenizer(captions, settings.text).to_ids(captions)
        longest = min(max(map(len, rows)), _MAX_TOKENS)
        reason = "it counts characters" if has_words else "a word can take several tokens"
        for name in "text.max_length", "decode.max_length":
            change(name, max(longest, settings.flatten()[name]), reason)
    if has_words and len(captions) < _FEW_CAPTIONS:
        change("text.min_count", 1, f"there are only {len(captions):,} training captions")
    elif has_words and "text.min_count" not in keep:
        reason = f"over {_MAX_UNKNOWN_FRACTION:.0%} of the training text would be unknown"
        change("text.min_count", _min_count(captions, settings.text), reason)

    if known and has_words and len(captions) < _FEW_CAPTIONS and settings.train.epochs:
        reserved = known.special_ids.reserved
        is_new = [one in reserved for token_ids in known.to_ids(captions) for one in token_ids]
        if sum(is_new) <= _FEW_NEW_WORDS * len(is_new):  # The low rate cannot learn many.
            rate = min(settings.train.learning_rate, _GENTLE_RATE)
            change("train.learning_rate", rate, "there are few captions, in words that are known")

    size = batch_size_for(len(training), settings.train.batch_size)
    reason = f"there are only {len(training):,} training images"
    change("train.batch_size", size, reason)
    if settings.train.epochs:
        steps = math.ceil(len(training) / settings.train.batch_size)
        epochs = min(math.ceil(settings.train.min_steps / steps), _MAX_EPOCHS)
        change("train.epochs", max(settings.train.epochs, epochs), reason)
    if 0 < (count := captioned.splits.get("val", 0)) < _FEW_VALIDATION_IMAGES:
        change("train.keep", "last", f"{count} validation images cannot tell the best epoch")
    return changes


def batch_size_for(images: int, largest: int) -> int:
    """Return a batch size that gives even a small data set several steps an epoch."""
    return min(largest, max(2, images // _MIN_STEPS_PER_EPOCH))


def _min_count(captions: list[str], settings: TextSettings) -> int:
    counts = collections.Counter(itertools.chain.from_iterable(tokenize(captions, settings)))
    limit = _MAX_UNKNOWN_FRACTION * counts.total()
    return max(
        threshold
        for threshold in range(1, settings.min_count + 1)
        if sum(count for count in counts.values() if count < threshold) <= limit
    )
