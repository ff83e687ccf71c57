"""Users' images as bytes that an export can read."""

import contextlib
import io
import math
import os
from typing import NamedTuple

from PIL import Image

from mtsm.errors import ImageError
from mtsm.images.appearance import colour_transform
from mtsm.images.finding import WEB_SIGNATURE
from mtsm.images.loading import ImageSource, file_of, load_image, read_file
from mtsm.images.opening import opened
from mtsm.runtimes.tf_serving.protocol import MAX_PIXELS, MAX_SIDE
from mtsm.utils.files import PathLike


class Upload(NamedTuple):
    """An encoded image. It knows its file, if it has one, so that errors can name that."""

    data: bytes
    file: PathLike | None


def upload(source: ImageSource) -> Upload:
    """Return the image's own bytes if their format can be sent unconverted, or else a PNG."""
    data = read_file(source) if isinstance(source, str | os.PathLike) else source
    file = file_of(source)
    return Upload(data if isinstance(data, bytes) and _suits(data) else as_png(file or data), file)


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


def _suits(data: bytes) -> bool:
    """The graph reads BMP too, but a PNG is far smaller. It cannot follow a profile's tables."""
    with contextlib.suppress(ImageError), opened(io.BytesIO(data), "") as image:
        profile = image.info.get("icc_profile", b"")
        is_plain = not colour_transform(image) or (b"A2B0" not in profile and len(profile) < 65_000)
        return bool(WEB_SIGNATURE.match(data)) and is_plain
    return False
