"""When a Keras network agrees with PyTorch."""

from typing import NamedTuple

import numpy as np

TOLERANCE = 1e-3
ROUNDING_FACTOR = 3


class Parity(NamedTuple):
    """The largest differences from PyTorch's float64 output: ours, and its own float32's."""

    ours: float
    pytorch: float

    @classmethod
    def of(cls, ours: np.ndarray, float32: np.ndarray, float64: np.ndarray) -> "Parity":
        """Compare three outputs for one input."""
        if not ours.shape == float32.shape == float64.shape:
            raise ValueError(f"The shapes differ: {ours.shape} and {float64.shape}.")
        return cls(*(float(np.abs(output - float64).max()) for output in (ours, float32)))

    @property
    def agrees(self) -> bool:
        """Some inputs magnify any float32 rounding, so PyTorch's own sets the scale there."""
        return self.ours < TOLERANCE or self.ours <= ROUNDING_FACTOR * self.pytorch
