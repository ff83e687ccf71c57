"""Float and 32-bit images to 8 bits. Their files do not say which value is white."""

import numpy as np

_FLOAT_WHITES = (1, 255, 65535)
_NO_DATA = 1e30  # Maps mark a gap with the largest float.


def from_any_range(values: np.ndarray) -> np.ndarray:
    """Scale by a usual range if the values fill a quarter of it, and otherwise by their own."""
    is_data = np.abs(values) < _NO_DATA
    data = values[is_data]
    darkest, brightest = (float(data.min()), float(data.max())) if data.size else (0, 0)
    usual = next((white for white in _FLOAT_WHITES if brightest <= 1.5 * white), 65535)
    fits = darkest >= -usual / 4 and usual / 4 <= brightest <= 1.5 * usual
    black, white = (0, usual) if fits or darkest == brightest else (min(darkest, 0), brightest)
    scaled = (np.where(is_data, values, black).astype(np.float32) - black) / (white - black)
    return np.round(scaled.clip(0, 1) * 255).astype(np.uint8)
