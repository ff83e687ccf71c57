"""What the extractor finds in one image."""

import dataclasses

import numpy as np

WHOLE_IMAGE = "whole image"


@dataclasses.dataclass(frozen=True, eq=False)
class Regions:
    """An image's regions: the whole image if it is one, then the boxes, most probable first.

    Attributes:
        boxes: (regions, 4), `[x0, y0, x1, y1]` in 0…1 of the upright image.
        labels: The detector's class names, or "whole image".
        probabilities: (regions,). The whole image has 1.
        features: (regions, width).
    """

    boxes: np.ndarray
    labels: list[str]
    probabilities: np.ndarray
    features: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)
