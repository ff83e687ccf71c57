"""Marking the captions that a person should look at."""

import dataclasses
from collections.abc import Sequence

from mtsm.images.loading import ImageSource
from mtsm.inference import matching
from mtsm.inference.caption import Caption

# At least nine in ten of people's own captions of validation images match better than this.
REVIEW_BELOW = 0.11


def checked(
    checks: Sequence[tuple[ImageSource, Caption, str | None]], precision: str
) -> list[Caption]:
    """Return each image's caption with its `match` and `review`.

    A caption that was picked for its match would nearly always pass. So the third of each check,
    the model's own first choice, must pass too.
    """
    pairs = [
        (image, text) for image, own, first in checks for text in (own.text, first or own.text)
    ]
    values = matching.match([x for x, _ in pairs], [x for _, x in pairs], precision=precision)
    return [
        dataclasses.replace(x, match=own, review=min(own, first) < REVIEW_BELOW or x.truncated)
        for (_, x, _), own, first in zip(checks, values[::2], values[1::2], strict=True)
    ]
