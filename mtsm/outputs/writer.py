"""The writer seam: one output of a job."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mtsm.inference.caption import Candidate, Caption, Result
from mtsm.settings.groups import DecodeSettings
from mtsm.vision.regions import Regions

_NO_REGIONS = Regions(np.zeros((0, 4)), [], np.zeros(0), np.zeros((0, 0)))


class JobOptions(NamedTuple):
    """What a job's writers all follow.

    Attributes:
        overwrite: A new caption replaces one that is there already.
        check: Captions have a `match` and a `review`.
        with_candidates: Each of an image's captions is written, and not only the best.
        model: The name under which metadata records it.
    """

    overwrite: bool = False
    skip_existing: bool = False
    check: bool = False
    with_candidates: bool = False
    model: str = "unknown"


class Writer:
    """A subclass writes `add`, and gets a line in `WRITERS`.

    Args:
        path: Its file, if its option takes one.
    """

    def __init__(self, path: Any, options: JobOptions) -> None:
        self.path: Path = path
        self.options = options

    def wishes(self, decoding: DecodeSettings) -> dict[str, Any]:
        """Return the options of `caption` that it would use, if the runtime has them."""
        return {}

    def caption_of(self, name: str) -> Caption | None:
        """Return the caption that the image had here before the job. The job keeps it."""
        return None

    def add(self, name: str, result: Result) -> None:
        """Take an image's caption or error. To fail this image alone, raise ImageError."""
        raise NotImplementedError

    def add_keywords(self, name: str, caption: Caption) -> None:
        """Take the keywords of an image whose earlier caption is kept."""

    def add_reviewed(self, name: str, caption: Caption) -> None:
        """Take a caption that a person has written or approved."""
        self.add(name, caption)

    def draft_of(self, name: str) -> str | None:
        """Return the image's text if it is known to be mtsm's own, which a correction replaces."""
        return None

    def finish(self) -> None:
        """Write what is left, also when the job was stopped."""


def stored_caption(*texts: str, **details: Any) -> Caption:
    """Return what an output holds for an image. Its text may be a person's, so it has no score."""
    candidates = tuple(Candidate(text, math.nan) for text in texts)
    return Caption(*candidates[0], _NO_REGIONS, candidates, **details)
