"""What the extractor finds in one image."""

import dataclasses

import numpy as np

WHOLE_IMAGE, GRID_CELL = "whole image", "grid cell"


@dataclasses.dataclass(frozen=True, eq=False)
class Regions:
    """An image's regions: the whole image, grid cells by row, then boxes by probability.

    Attributes:
        boxes: (regions, 4), `[x0, y0, x1, y1]` in 0…1 of the upright image.
        labels: The detector's class names, "whole image" or "grid cell".
        probabilities: (regions,). The whole image and the cells have 1.
        features: (regions, width).
    """

    boxes: np.ndarray
    labels: list[str]
    probabilities: np.ndarray
    features: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def found(self) -> list[int]:
        """The indices of the detector's boxes: not the whole image, and no grid cell."""
        return [i for i, label in enumerate(self.labels) if is_box(label)]


def is_box(label: str) -> bool:
    """Say whether a region with this label is the detector's."""
    return label not in (WHOLE_IMAGE, GRID_CELL)
