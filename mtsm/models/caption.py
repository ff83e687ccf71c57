"""What a captioner, or a server, says of one image."""

import dataclasses
from typing import NamedTuple

from mtsm.vision.regions import Regions


class Candidate(NamedTuple):
    """One of an image's captions, and its log-probability with the end token."""

    text: str
    score: float


@dataclasses.dataclass(frozen=True)
class Caption:
    """An image's caption, its log-probability with the end token, and the regions it came from.

    `candidates` has the best `num_captions` captions, this one first.
    """

    text: str
    score: float
    regions: Regions = dataclasses.field(repr=False, compare=False)
    candidates: tuple[Candidate, ...] = dataclasses.field(default=(), repr=False)

    def __str__(self) -> str:
        return self.text
