"""Marking the captions that a person should look at."""

import dataclasses
from collections.abc import Sequence

from mtsm.images.loading import ImageSource
from mtsm.inference.caption import Caption

# At least nine in ten of people's own captions of validation images match better than this.
REVIEW_BELOW = 0.11


def checked(captions: Sequence[Caption], images: Sequence[ImageSource]) -> list[Caption]:
    """Return the captions with their `match` and `review`."""
    from mtsm.inference.matching import match  # Only the check needs TensorFlow in every runtime.

    return [
        dataclasses.replace(caption, match=value, review=value < REVIEW_BELOW or caption.truncated)
        for caption, value in zip(captions, match(images, captions), strict=True)
    ]
