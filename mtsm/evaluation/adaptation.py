"""A preset's values, changed to suit a small data set or a language without spaces."""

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

_FEW_CAPTIONS = 1000
_MOST_UNKNOWN = 0.1
_STEPS_AN_EPOCH = 8
_LEAST_STEPS = 240
_MOST_EPOCHS = 30
_MOST_CHARACTERS = 200
_FEW_VALIDATION_IMAGES = 20
# Thai, Lao, Myanmar, Khmer, kana and Han, in a run that is too long for a word.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]{12}|[\u3040-\u30ff\u3400-\u9fff]{5}"
)

logger = logging.getLogger(__name__)


class Adaptation(NamedTuple):
    """One setting's new value, and why."""

    name: str
    value: Any
    reason: str

    def __str__(self) -> str:
        return f"{self.name} is {str(self.value).lower()}, because {self.reason}."


def adaptations(
    settings: Settings, dataset: Dataset, keep: Collection[str] = ()
) -> list[Adaptation]:
    """Return the changes that the data set calls for. The settings named in `keep` get none."""
    captioned = dataset.filter(lambda example: example.captions)
    if "train" not in captioned.splits:
        return []
    training, found = captioned.split("train"), []

    def change(name: str, value: Any, reason: str) -> None:
        nonlocal settings
        if name not in keep and value != settings.flatten()[name]:
            found.append(Adaptation(name, value, reason))
            settings = settings.override({name: value})

    captions = training.captions
    if 2 * sum(bool(_UNSPACED.search(caption)) for caption in captions) > len(captions):
        change("text.characters", True, "most captions are written without spaces")
        if not settings.text.characters:
            logger.warning("Without text.characters, a sentence with no spaces is one word.")
    if settings.text.characters:
        longest = min(max(map(len, captions)), _MOST_CHARACTERS)
        for name in "text.max_length", "decode.max_length":
            change(name, max(longest, settings.flatten()[name]), "it counts characters")
    if len(captions) < _FEW_CAPTIONS:
        change("text.min_count", 1, f"there are only {len(captions):,} training captions")
    elif "text.min_count" not in keep:
        reason = f"over {_MOST_UNKNOWN:.0%} of the training text would be unknown"
        change("text.min_count", _min_count(captions, settings.text), reason)

    size = min(settings.train.batch_size, max(2, len(training) // _STEPS_AN_EPOCH))
    reason = f"there are only {len(training):,} training images"
    change("train.batch_size", size, reason)
    if settings.train.epochs:
        steps = math.ceil(len(training) / settings.train.batch_size)
        epochs = min(math.ceil(_LEAST_STEPS / steps), _MOST_EPOCHS)
        change("train.epochs", max(settings.train.epochs, epochs), reason)
    if 0 < (count := captioned.splits.get("val", 0)) < _FEW_VALIDATION_IMAGES:
        change("train.keep", "last", f"{count} validation images cannot tell the best epoch")
    return found


def _min_count(captions: list[str], settings: TextSettings) -> int:
    counts = collections.Counter(itertools.chain.from_iterable(tokenize(captions, settings)))
    limit = _MOST_UNKNOWN * counts.total()
    return max(
        least
        for least in range(1, settings.min_count + 1)
        if sum(count for count in counts.values() if count < least) <= limit
    )
