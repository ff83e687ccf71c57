"""Synthetic images and regions, for checking an export and warming up a server."""

import io
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageDraw

from mtsm.inference.captioner import ImageCaptioner


def sample_images() -> list[bytes]:
    """Return a landscape JPEG, a portrait one that is stored on its side, and a square PNG."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return [
        _encode(_stop_sign(640, 480), "JPEG"),
        _encode(_stop_sign(480, 640).transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif),
        _encode(_stop_sign(400, 400), "PNG"),
    ]


def sample_regions(captioner: ImageCaptioner[Any]) -> dict[str, np.ndarray]:
    """Return the inputs of `from_features` for two images."""
    extractor, random = captioner.extractor, np.random.default_rng(0)
    # A tuned backbone takes all of its tokens, and any other model any number of regions.
    counts = [extractor.num_slots] * 2 if extractor.settings.trained_layers else [3, 2]
    corners = np.sort(random.random((2, counts[0], 2, 2), "float32"), axis=2)
    return {
        "features": random.random((2, counts[0], captioner.model.feature_width), "float32"),
        "boxes": corners.reshape(2, -1, 4),
        "num_regions": np.array(counts, "int32"),
    }


def _stop_sign(width: int, height: int) -> Image.Image:
    # DETR finds it, so the code for box crops runs too.
    image = Image.new("RGB", (width, height), "skyblue")
    draw, x, y = ImageDraw.Draw(image), width // 3, height // 3
    draw.rectangle((0, height * 3 // 4, width, height), "olivedrab")
    draw.rectangle((x - 5, y, x + 5, height), "grey")
    draw.regular_polygon((x, y, 110), 8, fill="firebrick", outline="white", width=6)
    draw.text((x, y), "STOP", "white", anchor="mm", font_size=64)
    return image


def _encode(image: Image.Image, kind: str, **options: object) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()
