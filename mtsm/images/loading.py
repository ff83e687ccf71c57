"""Users' images to upright RGB arrays."""

import contextlib
import functools
import hashlib
import io
import os
import re
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageOps, JpegImagePlugin, PngImagePlugin, UnidentifiedImageError

from mtsm.errors import ImageError
from mtsm.images.containers import container_of, find_member, read_member
from mtsm.images.depth import from_any_range
from mtsm.utils.files import PathLike, is_address, is_file

ImageSource = PathLike | bytes | Image.Image | np.ndarray

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff"}
    | {".avif", ".heic", ".heif", ".hif", ".ppm", ".pgm"}
)
MAX_PIXELS = 250_000_000

# Pillow would also open EPS, by running Ghostscript on it.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "AVIF", "PPM")
_HEIF = re.compile(rb"....ftyp(hei[cxms]|hev[cxms]|mif1|msf1|avi[fs])", re.DOTALL)
# The magic bytes of JPEG, PNG, GIF and WebP.
WEB_SIGNATURE = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP", re.DOTALL)
# TIFF is left out, because cameras' raw files have its signature too.
_SIGNATURE = re.compile(WEB_SIGNATURE.pattern + b"|" + _HEIF.pattern, re.DOTALL)
_BROKEN_EXIF = (ArithmeticError, LookupError, SyntaxError, TypeError, ValueError, struct.error)

# Pillow's limit is a global, and stops short of the 200 megapixels that phones take.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
# Photoshop can leave megabytes of history in a PNG.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)


def load_image(source: ImageSource, min_side: int | None = None) -> np.ndarray:
    """Return a path, encoded bytes, PIL image or array as uint8 (height, width, 3).

    EXIF orientation is applied, transparency is composited on white, and an animation gives its
    first frame. A float array is read as 0…1. With `min_side`, a JPEG file is decoded at a half, a
    quarter or an eighth of its size, if both sides keep that many pixels.
    """
    if isinstance(source, np.ndarray):
        is_rgb = source.dtype == np.uint8 and source.shape[2:] == (3,) and source.size
        return source if is_rgb else _to_rgb(_from_array(source))
    if isinstance(source, Image.Image):
        return _to_rgb(ImageOps.exif_transpose(source))
    if isinstance(source, bytes):
        return _decode(io.BytesIO(source), "The image", min_side)
    if isinstance(source, str | os.PathLike):
        if container_of(Path(source)):
            return _decode(io.BytesIO(read_file(source)), os.fspath(source), min_side)
        with _as_image_errors(source):
            file = Path(source).open("rb")  # noqa: SIM115
        with file:
            return _decode(
                file if file.seekable() else io.BytesIO(file.read()), os.fspath(source), min_side
            )
    raise ImageError(f"An image is a path, bytes, a PIL image or an array, not {type(source)}.")


def file_of(source: object) -> PathLike | None:
    """Return the source if it can be read again later. Anything else may be gone by then."""
    return source if isinstance(source, str | os.PathLike) and is_file(source) else None


def size_in_memory(image: object) -> int:
    """Return the bytes of decoded pixels, and 0 for a path or an error."""
    return image.size if isinstance(image, np.ndarray) else 0


def read_file(path: PathLike) -> bytes:
    """Return an image file's bytes."""
    with _as_image_errors(path):
        container = container_of(path := Path(path))
        return read_member(container, path) if container else path.read_bytes()


def as_file_bytes(source: bytes | Image.Image | np.ndarray) -> bytes:
    """Return encoded bytes as they are, and pixels as a PNG file."""
    if isinstance(source, bytes):
        return source
    buffer = io.BytesIO()
    Image.fromarray(load_image(source)).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def image_exists(path: Path) -> bool:
    """Say whether the path is a file's, or leads into a Parquet or tar file."""
    return is_file(path) or container_of(path) is not None


def reading_position(path: Path) -> tuple[str, int]:
    """Return a sort key that keeps files in their order, and a container's images in its own."""
    with contextlib.suppress(OSError):
        if container := container_of(path):
            return str(container), find_member(container, path).position
    return "", 0


def image_key(path: Path) -> str:
    """Return the hash of a file's bytes, under which a feature store keeps its regions."""
    with _as_image_errors(path):
        if container := container_of(path):
            return find_member(container, path).key
        status = path.stat()
        return _hash_file(path, (status.st_ino, status.st_size, status.st_ctime_ns))


def as_sources(images: ImageSource | Iterable[Any]) -> Iterable[Any]:
    """Wrap a single image in a list, so that a path is not iterated letter by letter."""
    if isinstance(images, np.ndarray):
        return list(images) if images.ndim == 4 else [images]
    if isinstance(images, str | os.PathLike | bytes | Image.Image):
        return [images]
    return images


def walk_images(folder: Path) -> Iterator[Path]:
    """Yield the image files under `folder` in name order, leaving out hidden ones."""
    return filter(is_image_file, walk_files(folder))


def is_image_file(path: Path) -> bool:
    """Say whether a file has an image's suffix, or else an image's signature."""
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return True
    with contextlib.suppress(OSError):
        if path.is_file():  # Opening a named pipe would block forever.
            with path.open("rb") as file:
                return bool(_SIGNATURE.match(file.read(12)))
    return False


def walk_files(folder: Path) -> Iterator[Path]:
    """Yield the files under `folder` in name order, following each linked folder once."""
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(files) if not name.startswith("."))


@contextlib.contextmanager
def _as_image_errors(path: PathLike) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        if is_address(path):
            raise ImageError(f"{path} is an address. Download the image first.") from None
        raise ImageError(f"{path} does not exist.") from None
    except (OSError, ValueError) as error:
        raise ImageError(f"{path} cannot be read: {error}.") from None


@functools.cache
def _hash_file(path: Path, version: tuple[int, ...]) -> str:
    # A run asks for each key several times; `version` makes a changed file count as a new one.
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _decode(file: BinaryIO, name: str, min_side: int | None) -> np.ndarray:
    try:
        if not (start := file.read(12)):
            raise ImageError(f"{name} is empty.")
        formats = (*_FORMATS, _heif_format()) if _HEIF.match(start) else _FORMATS
        with Image.open(file, formats=formats) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if min_side and isinstance(image, JpegImagePlugin.JpegImageFile):
                image.draft(None, (min_side, min_side))
            _load_upright(image)
            return _to_rgb(image)
    except ImageError:
        raise
    except Image.DecompressionBombError:
        limit = f"{MAX_PIXELS // 10**6} megapixels"
        raise ImageError(f"{name} has more than the limit of {limit}. Scale it down.") from None
    except UnidentifiedImageError:
        raise ImageError(f"{name} is not an image in a known format.") from None
    except Exception as error:  # Pillow's decoders raise many types on a damaged file.
        raise ImageError(
            f"{name} cannot be decoded: {str(error).strip() or repr(error)}."
        ) from None


def _load_upright(image: Image.Image) -> None:
    image.load()
    with contextlib.suppress(*_BROKEN_EXIF):  # Broken EXIF leaves the pixels intact.
        ImageOps.exif_transpose(image, in_place=True)


@functools.cache
def _heif_format() -> str:
    import pillow_heif

    pillow_heif.register_heif_opener()
    return "HEIF"


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[-1] == 1:
        array = array[..., 0]
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[-1] in (3, 4))):
        raise ImageError(
            f"An image array is (height, width) with 1, 3 or 4 channels last, not {array.shape}."
        )
    if array.dtype == np.uint16:
        array = array >> 8
    elif array.dtype != np.uint8:
        maximum = 1 if array.dtype.kind in "fb" else 255
        if not (array.min() >= 0 and array.max() <= maximum):
            raise ImageError(f"An image array of {array.dtype} must hold values in 0…{maximum}.")
        array = np.round(array * (255 / maximum))
    return Image.fromarray(array.astype(np.uint8))


def _to_rgb(image: Image.Image) -> np.ndarray:
    if image.mode in ("F", "I") or image.mode.startswith("I;16"):
        # Pillow's own conversion clips at 255, which turns a photo white.
        grey = np.asarray(image)
        is_visible = grey != image.info.get("transparency", np.nan)
        is_16_bits = image.mode != "F" and grey.min() >= 0 and grey.max() < 2**16
        grey = (grey >> 8).astype(np.uint8) if is_16_bits else from_any_range(grey)
        image = Image.fromarray(np.where(is_visible, grey, np.uint8(255)))
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
