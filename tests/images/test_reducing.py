"""Captioning keeps a small copy of a large photo, which shows what the whole one does."""

import numpy as np
import pytest
from PIL import Image

from mtsm.images.loading import load_image
from tests.helpers import encoded

RAMPS = np.uint8(np.dstack([*np.mgrid[:200, :250], np.full((200, 250), 90)]))
PHOTO = Image.fromarray(RAMPS)


def with_hole(image):
    alpha = np.full((200, 250), 255, np.uint8)
    alpha[:100, :100] = 0
    image.putalpha(Image.fromarray(alpha))
    return image


def turned():
    (exif := Image.Exif())[274] = 6
    return exif


@pytest.mark.parametrize(
    "file",
    [
        encoded(PHOTO, "JPEG", exif=turned()),
        encoded(PHOTO, "WEBP"),
        encoded(PHOTO.convert("CMYK"), "TIFF"),
        encoded(PHOTO.quantize()),
        encoded(with_hole(PHOTO.copy())),
        encoded(Image.fromarray(RAMPS[..., 0] * np.uint16(257))),
        encoded(Image.fromarray(RAMPS[..., 0] * np.uint16(257)), "TIFF", tiffinfo={262: 0}),
        encoded(Image.fromarray(RAMPS[..., 0] >= 100)),
    ],
    ids=["jpeg", "webp", "cmyk", "palette", "alpha", "16 bits", "inverted", "1 bit"],
)
def test_the_small_copy_is_the_mean_of_the_whole_pictures_pixels(file):
    whole, small = load_image(file), load_image(file, kept_side=20)
    assert 20 <= min(small.shape[:2]) < 40
    expected = Image.fromarray(whole).resize(small.shape[1::-1], Image.Resampling.BOX)
    assert np.abs(small - np.asarray(expected, int)).mean() < 2.5


def test_an_ordinary_photo_stays_whole_and_a_strip_is_bounded():
    file = encoded(PHOTO, "JPEG")
    np.testing.assert_array_equal(load_image(file, kept_side=101), load_image(file))
    assert load_image(encoded(Image.new("L", (8000, 1))), kept_side=20).shape == (1, 80, 3)
