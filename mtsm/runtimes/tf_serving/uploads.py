"""Users' images as bytes that an export can read."""

import io
import math
import os

from PIL import Image

from mtsm.images.loading import WEB_SIGNATURE, ImageSource, file_of, load_image, read_file
from mtsm.runtimes.tf_serving.protocol import MAX_PIXELS, MAX_SIDE
from mtsm.utils.files import PathLike


class Upload(bytes):
    """An encoded image. It knows its file, if it has one, so that errors can name that."""

    file: PathLike | None


def upload(source: ImageSource) -> Upload:
    """Return the image's own bytes if their format can be sent unconverted, or else a PNG."""
    data = read_file(source) if isinstance(source, str | os.PathLike) else source
    file = file_of(source)
    # The graph reads BMP too, but a PNG is far smaller to send.
    result = Upload(
        data if isinstance(data, bytes) and WEB_SIGNATURE.match(data) else as_png(file or data)
    )
    result.file = file
    return result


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
