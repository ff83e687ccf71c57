"""Marking the captions that a person should look at."""

import dataclasses
from collections.abc import Sequence

from mtsm.images.loading import ImageSource
from mtsm.inference.caption import Caption

# At least nine in ten of people's own captions of validation images match better than this.
REVIEW_BELOW = 0.11


def checked(
    captions: Sequence[Caption], images: Sequence[ImageSource], unranked: Sequence[str] = ()
) -> list[Caption]:
    """Return the captions with their `match` and `review`.

    A caption that was picked for its match would nearly always pass. So `unranked`, the model's
    own choice for each image, must pass too.
    """
    from mtsm.inference.matching import match  # Only the check needs TensorFlow in every runtime.

    values = match([*images] * (1 + bool(unranked)), [*captions, *unranked])
    lowest = map(min, values, values[-len(captions) :])
    return [
        dataclasses.replace(caption, match=value, review=low < REVIEW_BELOW or caption.truncated)
        for caption, value, low in zip(captions, values, lowest, strict=False)
    ]
