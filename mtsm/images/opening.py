"""Opening an image file with Pillow, within mtsm's limits and past the files that it misreads."""

import contextlib
import functools
import os
import struct
import threading
from collections.abc import Iterator
from typing import Any, BinaryIO

from PIL import Image, ImageOps, PngImagePlugin, TiffImagePlugin, UnidentifiedImageError

from mtsm.errors import ImageError
from mtsm.images.finding import HEIF_SIGNATURE, JXL_SIGNATURE, has_raw_extra

MAX_PIXELS = 250_000_000
ZERO_TAIL = bytes(32)  # A download or a copy that stopped leaves the rest of its file so.

# Pillow would also open EPS, by running Ghostscript on it.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "AVIF", "PPM")
_BROKEN_EXIF = (ArithmeticError, LookupError, SyntaxError, TypeError, ValueError, struct.error)
_BITS, _PLANAR = 258, 284  # TIFF's tags.

# Pillow knows 16-bit MinIsWhite in the other byte order alone.
TiffImagePlugin.OPEN_INFO.setdefault((b"MM", 0, (1,), 1, (16,), ()), ("I;16B", "I;16B"))


class _RaisedLimits:
    """Pillow's limits are globals, so they are raised only while mtsm has an image open.

    They stop short of a phone's 200 megapixels, and of the history that Photoshop leaves in a PNG.
    """

    def __init__(self) -> None:
        self._lock, self._readers = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._readers:
                self._own = pixels, text = Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK
                Image.MAX_IMAGE_PIXELS = pixels and max(pixels, MAX_PIXELS)
                PngImagePlugin.MAX_TEXT_CHUNK = max(text, PngImagePlugin.MAX_TEXT_MEMORY)
            self._readers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._readers -= 1
            if not self._readers:
                Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK = self._own


_raised_limits = _RaisedLimits()


@contextlib.contextmanager
def opened(file: BinaryIO, name: str) -> Iterator[Any]:
    """Yield the image, not yet decoded. Any fault of the file becomes an ImageError."""
    try:
        if not (start := file.read(12)):
            raise ImageError(f"{name} is empty.")
        formats = [*_FORMATS, _heif_format()] if HEIF_SIGNATURE.match(start) else [*_FORMATS]
        if JXL_SIGNATURE.match(start) and has_raw_extra():
            formats = [_jxl_format()]
        with _raised_limits, Image.open(file, formats=formats) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if image.format in ("JPEG", "MPO") and _ends_in_zeros(file):
                raise ImageError(f"{name} is cut off: its end is all zeros. Copy it again.")
            if isinstance(image, TiffImagePlugin.TiffImageFile):
                _read_planes_whole(image, "L" if start[:2] == b"II" else "B")
            yield image
    except ImageError:
        raise
    except Image.DecompressionBombError:
        limit = f"{MAX_PIXELS // 10**6} megapixels"
        raise ImageError(f"{name} has more than the limit of {limit}. Scale it down.") from None
    except UnidentifiedImageError:
        raise ImageError(f"{name} is not an image in a known format.") from None
    except Exception as error:  # Pillow's decoders raise many types on a damaged file.
        cause = str(error).strip() or repr(error)
        raise ImageError(f"{name} cannot be decoded: {cause}.") from None


def load_upright(image: Image.Image) -> None:
    """Decode the image, and turn it as its EXIF says."""
    image.load()
    with contextlib.suppress(*_BROKEN_EXIF):  # Broken EXIF leaves the pixels intact.
        ImageOps.exif_transpose(image, in_place=True)


def _ends_in_zeros(file: BinaryIO) -> bool:
    """Zeros decode as a JPEG's data. They are only padding if its end marker comes before them."""
    scan = file.tell()
    file.seek(-len(ZERO_TAIL), os.SEEK_END)
    is_suspect = file.read() == ZERO_TAIL
    file.seek(scan)
    return is_suspect and b"\xff\xd9" not in file.read()


def _read_planes_whole(image: Any, byte_order: str) -> None:
    """Pillow takes an uncompressed 16-bit plane for one of 8 bits."""
    is_planar = image.tag_v2.get(_PLANAR) == 2 and image.mode in ("RGB", "RGBA", "CMYK")
    if is_planar and image.tag_v2[_BITS][0] == 16:
        image.tile = [
            tile._replace(args=(f"{tile.args[0]};16{byte_order}", *tile.args[1:]))
            if tile.codec_name == "raw"
            else tile
            for tile in image.tile
        ]


@functools.cache
def _heif_format() -> str:
    import pillow_heif

    pillow_heif.register_heif_opener()
    return "HEIF"


@functools.cache
def _jxl_format() -> str:
    import pillow_jxl  # noqa: F401 (It registers its format.)

    return "JXL"


def developed(file: BinaryIO, name: str) -> Any:
    """Return a raw file's upright RGB array, at half its size, which needs no demosaicing."""
    if not has_raw_extra():
        raise ImageError(f'{name} is a raw file. To read it: pip install ".[raw]" in a clone.')
    import rawpy

    try:
        with rawpy.imread(file) as raw:
            return raw.postprocess(half_size=True, use_camera_wb=True)
    except rawpy.LibRawError as error:
        raise ImageError(f"{name} cannot be decoded as a raw file: {error}.") from None
