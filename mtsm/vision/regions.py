"""What the extractor finds in one image."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import numpy as np
from PIL import Image

from mtsm.images.drawing import draw_boxes
from mtsm.images.loading import ImageSource, load_image
from mtsm.settings.groups import FeatureSettings

WHOLE_IMAGE, GRID_CELL = "whole image", "grid cell"
IMAGES_AT_ONCE = 16  # Decoded photos held in memory, among which equal sizes are batched.


@dataclasses.dataclass(frozen=True, eq=False)
class Regions:
    """An image's regions: the whole image, grid cells by row, then boxes by probability.

    Attributes:
        boxes: (regions, 4), `[x0, y0, x1, y1]` in 0…1 of the upright image.
        labels: The detector's class names, "whole image" or "grid cell".
        probabilities: (regions,). The whole image and the cells have 1.
        features: (regions, width).

    Example:

    ```python
    regions = mtsm.RegionExtractor.from_preset("mtsm-small").extract("dog.jpg")[0]
    regions.picture("dog.jpg").save("boxes.png")
    ```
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

    def picture(self, image: ImageSource) -> Image.Image:
        """Return the image that they were found in, with the detector's boxes and their labels."""
        pixels, found = Image.fromarray(load_image(image)), self.found
        return draw_boxes(pixels, self.boxes[found], [self.labels[i] for i in found])


class Extractor(Protocol):
    """What a `RegionExtractor` and a LiteRT folder's extractor both do."""

    settings: FeatureSettings

    def extract(self, images: Iterable[Any]) -> list[Regions]:
        """Return each image's regions."""

    def store_settings(self) -> FeatureSettings:
        """Return the settings of its feature store."""

    def source_digest(self) -> str:
        """Return a hash of the weights that no revision pins."""


def is_box(label: str) -> bool:
    """Say whether a region with this label is the detector's."""
    return label not in (WHOLE_IMAGE, GRID_CELL)


def pad_regions(regions: Sequence[Regions]) -> dict[str, np.ndarray]:
    """Return `features`, `boxes` and `region_mask` for some images.

    Features are rounded as the store rounds them, so that an image gets the caption that it was
    evaluated with.

    Args:
        regions: Each image's.

    Example:

    ```python
    sorted(mtsm.pad_regions([store[dataset[0].key()]]))  # ['boxes', 'features', 'region_mask']
    ```
    """
    return {
        "features": _pad([image.features.astype(np.float16, copy=False) for image in regions]),
        "boxes": _pad([image.boxes.astype(np.float32, copy=False) for image in regions]),
        "region_mask": _pad([np.ones(len(image), bool) for image in regions]),
    }


def _pad(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Stack arrays, zero-padding each axis to its longest."""
    shape = map(max, zip(*(array.shape for array in arrays), strict=True))
    padded = np.zeros((len(arrays), *shape), arrays[0].dtype)
    for row, array in zip(padded, arrays, strict=True):
        row[tuple(map(slice, array.shape))] = array
    return padded
