"""Synthetic images and regions, for checking an export and warming up a server."""

import io

import numpy as np
from PIL import ExifTags, Image, ImageDraw


def sample_images() -> list[bytes]:
    """Return a landscape JPEG, a portrait one that is stored on its side, and a square PNG."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return [
        _encode(_stop_sign(640, 480), "JPEG"),
        _encode(_stop_sign(480, 640).transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif),
        _encode(_stop_sign(400, 400), "PNG"),
    ]


def sample_regions(width: int) -> dict[str, np.ndarray]:
    """Return the inputs of `from_features` for two images."""
    random = np.random.default_rng(0)
    corners = np.sort(random.random((2, 3, 2, 2), "float32"), axis=2)
    return {
        "features": random.random((2, 3, width), "float32"),
        "boxes": corners.reshape(2, 3, 4),
        "num_regions": np.array([3, 2], "int32"),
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
