"""A decoded image as a viewer shows it: 8 bits of sRGB, on a background that hides nothing."""

import functools
import io
import itertools
import math

import numpy as np
from PIL import Image, ImageCms

from mtsm.images.depth import from_any_range

# Transparency lies over white, unless this share of what is visible is nearly white itself.
WHITE_SHARE, NEARLY_WHITE, GREY = 0.2, 230, 96
# Colours on which a profile that is sRGB in effect changes nothing.
PROBE = np.array(list(itertools.product([0, 32, 128, 255], repeat=3)), np.uint8)

_PHOTOMETRIC, _MIN_IS_WHITE = 262, 0  # TIFF's tag, and a value of it.
_MODES = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}


def to_rgb(image: Image.Image, reduction: int = 1) -> np.ndarray:
    """Return uint8 (height, width, 3), with each side divided by `reduction`."""
    transform = colour_transform(image)
    is_inverted = getattr(image, "tag_v2", {}).get(_PHOTOMETRIC) == _MIN_IS_WHITE
    # Before the steps below, which make several copies.
    if reduction > 1 and image.mode in _MODES.values() and not image.has_transparency_data:
        image, reduction = image.reduce(reduction), 1
    elif reduction > 2:  # A palette's indices and the marks of transparency cannot be averaged.
        width, height = (2 * math.ceil(side / reduction) for side in image.size)
        image, reduction = image.resize((width, height), Image.Resampling.NEAREST), 2
    if is_deep(image):
        # Pillow's own conversion clips at 255, which turns a photo white.
        grey = np.asarray(image)
        is_visible = grey != image.info.get("transparency", np.nan)
        is_16_bits = image.mode != "F" and grey.min() >= 0 and grey.max() < 2**16
        grey = (grey >> 8).astype(np.uint8) if is_16_bits else from_any_range(grey)
        if is_inverted:
            grey = 255 - grey
        alpha = is_visible * np.uint8(255)
        image = Image.fromarray(grey if is_visible.all() else np.dstack([grey, alpha]))
    if image.has_transparency_data:
        image = image.convert("RGBA")
        background = (GREY,) * 3 if is_lost_on_white(image) else "white"
        image = Image.alpha_composite(Image.new("RGBA", image.size, background), image)
    if transform is not None:
        image = transform.apply(image.convert(transform.input_mode))
    image = image if image.mode == "RGB" else image.convert("RGB")
    return np.asarray(image.reduce(reduction) if reduction > 1 else image)


def is_deep(image: Image.Image) -> bool:
    """Say whether it is grey of more than 8 bits."""
    return image.mode in ("F", "I") or image.mode.startswith("I;16")


def is_lost_on_white(image: Image.Image) -> bool:
    """Say whether white would hide much of a partly transparent RGBA image."""
    pixels = np.asarray(image)
    is_visible = pixels[..., 3] >= 128
    is_white = is_visible & (pixels[..., :3] >= NEARLY_WHITE).all(axis=-1)
    return bool(not is_visible.all() and is_white.sum() > WHITE_SHARE * is_visible.sum())


def colour_transform(image: Image.Image) -> ImageCms.ImageCmsTransform | None:
    """Return what takes the image's ICC profile to sRGB, unless that would change nothing."""
    profile = image.info.get("icc_profile")
    mode = _MODES.get(profile[16:20]) if isinstance(profile, bytes) else None
    is_grey = Image.getmodebase(image.mode) == "L"
    # Like a viewer, it ignores a profile that is for other channels.
    fits = (mode == "CMYK") == (image.mode == "CMYK") and (mode != "L" or is_grey)
    return _transform(profile, mode) if mode and fits else None


@functools.lru_cache(maxsize=16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        profiles = io.BytesIO(profile), ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(*profiles, mode, "RGB")
    except ImageCms.PyCMSError:  # A damaged profile leaves the pixels intact.
        return None
    probe = Image.fromarray(PROBE[None]).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if mode == "CMYK" or np.abs(change).max() > 2 else None
