"""Users' images as bytes that an export can read."""

import io
import math
import os

from PIL import Image

from mtsm.images.loading import WEB_SIGNATURE, ImageSource, load_image, read_file
from mtsm.serving.protocol import MAX_PIXELS, MAX_SIDE


def original_bytes(source: ImageSource) -> bytes | None:
    """Return the encoded image, if its format can be sent unconverted."""
    data = read_file(source) if isinstance(source, str | os.PathLike) else source
    # The graph reads BMP too, but a PNG is far smaller to send.
    return data if isinstance(data, bytes) and WEB_SIGNATURE.match(data) else None


def as_png(source: ImageSource) -> bytes:
    """Return what `load_image` reads as a PNG, scaled down if it is over the export's limits."""
    image = Image.fromarray(load_image(source))
    scale = min(math.sqrt(MAX_PIXELS / math.prod(image.size)), MAX_SIDE / max(image.size))
    if scale < 1:
        width, height = (max(1, int(side * scale)) for side in image.size)
        image = image.resize((width, height))
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
