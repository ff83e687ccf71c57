"""What every reader yields."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Arrays(NamedTuple):
    """One image's regions as a file has them, not yet checked."""

    features: np.ndarray
    boxes: np.ndarray | None = None
    size: tuple[float, float] | None = None  # The image's width and height


class Entry(NamedTuple):
    """One image of a source. It is read on demand, so that a bad one can be skipped."""

    image_id: str
    where: str  # The file and position, for messages
    read: Callable[[], Arrays]
