"""Users' images to upright RGB arrays."""

import contextlib
import functools
import hashlib
import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from mtsm.errors import ImageError
from mtsm.files import PathLike

ImageSource = PathLike | bytes | Image.Image | np.ndarray

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff", ".avif"}
    | {".heic", ".heif"}  # Not read, but photos all the same: they get an error, not silence.
)
# Pillow would also open EPS, by running Ghostscript on it.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "AVIF", "PPM")


def load_image(source: ImageSource) -> np.ndarray:
    """Return a path, encoded bytes, PIL image or array as uint8 (height, width, 3).

    EXIF orientation is applied, transparency is laid over white, and an animation gives its
    first frame. A float array is read as 0…1.
    """
    if isinstance(source, np.ndarray):
        return _to_rgb(_from_array(source))
    if isinstance(source, Image.Image):
        return _to_rgb(ImageOps.exif_transpose(source))
    if isinstance(source, bytes):
        return _decode(source, "The image")
    if isinstance(source, str | os.PathLike):
        return _decode(read_file(source), os.fspath(source))
    raise ImageError(f"An image is a path, bytes, a PIL image or an array, not {type(source)}.")


def read_file(path: PathLike) -> bytes:
    """Return an image file's bytes."""
    with _naming_errors(path):
        return Path(path).read_bytes()


def image_key(path: Path) -> str:
    """Return the hash of a file's bytes, under which a feature store keeps its regions."""
    with _naming_errors(path):
        status = path.stat()
        return _hash_file(path, (status.st_ino, status.st_size, status.st_ctime_ns))


def as_sources(images: ImageSource | Iterable[ImageSource]) -> Iterable[ImageSource]:
    """Let one image stand for a list of one, so that a path is not read letter by letter."""
    if isinstance(images, np.ndarray):
        return list(images) if images.ndim == 4 else [images]
    if isinstance(images, str | os.PathLike | bytes | Image.Image):
        return [images]
    return images


def walk_images(folder: Path) -> Iterator[Path]:
    """Yield the image files under `folder` in name order, leaving out hidden ones."""
    return (path for path in walk_files(folder) if path.suffix.lower() in IMAGE_SUFFIXES)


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
def _naming_errors(path: PathLike) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise ImageError(f"{path} does not exist.") from None
    except (OSError, ValueError) as error:
        raise ImageError(f"{path} cannot be read: {error}.") from None


@functools.cache
def _hash_file(path: Path, version: tuple[int, ...]) -> str:
    # A run asks for each key several times; `version` makes a changed file count as a new one.
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _decode(data: bytes, name: str) -> np.ndarray:
    if not data:
        raise ImageError(f"{name} is empty.")
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            return _to_rgb(ImageOps.exif_transpose(image))
    except UnidentifiedImageError:
        raise ImageError(f"{name} is not an image in a known format.") from None
    except Exception as error:  # Pillow's decoders raise many types on a damaged file.
        raise ImageError(f"{name} cannot be decoded: {error}.") from None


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
        top = 1 if array.dtype.kind in "fb" else 255
        if not (array.min() >= 0 and array.max() <= top):
            raise ImageError(f"An image array of {array.dtype} must hold values in 0…{top}.")
        array = np.round(array * (255 / top))
    return Image.fromarray(array.astype(np.uint8))


def _to_rgb(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I;16") or (image.mode == "I" and np.asarray(image).max() > 255):
        # Pillow's own conversion clips 16-bit grey at 255, which turns a photo white.
        wide = np.asarray(image)
        if "transparency" in image.info:
            wide = np.where(wide == image.info["transparency"], 65535, wide)
        image = Image.fromarray((np.clip(wide, 0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return np.asarray(image.convert("RGB"))
