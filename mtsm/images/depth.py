"""Deep and float images to 8 bits. Their files do not say which value is white."""

import sys

import numpy as np

# What sensors put in a 16-bit file. A true 16-bit picture that stays under a quarter is rare.
BIT_DEPTHS = (8, 10, 12, 14, 16)

_FLOAT_WHITES = (1, 255, 65535)
_NO_DATA = 1e30  # Maps mark a gap with the largest float.


def from_16_bits(values: np.ndarray, is_visible: np.ndarray | bool = True) -> np.ndarray:
    """Scale by the fewest bits that hold every visible value."""
    brightest = values.max(initial=0, where=is_visible)
    bits = next(bits for bits in BIT_DEPTHS if brightest < 2**bits)
    return np.minimum(values >> (bits - 8), 255).astype(np.uint8)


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


def low_byte_mode(raw_mode: str) -> str | None:
    """Return the raw mode in which Pillow reads the bytes that it drops from 16-bit colour."""
    if raw_mode == "LA;16B":
        return "RGBA"  # Grey's low byte is then in the second channel.
    channels, is_deep, order = raw_mode.partition(";16")
    order = sys.byteorder[0].upper() if order == "N" else order
    is_colour = channels in ("RGB", "RGBA", "RGBX")
    return f"{channels};16{'LB'[order == 'L']}" if is_deep and order and is_colour else None
