"""Users' images to upright RGB arrays."""

import contextlib
import functools
import io
import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageOps, JpegImagePlugin

from mtsm.errors import ImageError
from mtsm.images.appearance import colour_transform, is_deep, is_lost_on_white, to_rgb
from mtsm.images.containers import container_of, find_member, read_member
from mtsm.images.finding import is_raw
from mtsm.images.metadata.original_key import key_of
from mtsm.images.opening import developed, load_upright, opened
from mtsm.utils.files import PathLike, is_address, is_file

ImageSource = PathLike | bytes | Image.Image | np.ndarray


def load_image(
    source: ImageSource, min_side: int | None = None, kept_side: int | None = None
) -> np.ndarray:
    """Return a path, encoded bytes, PIL image or array as uint8 (height, width, 3).

    EXIF orientation and a colour profile are applied, and an animation gives its first frame. A
    float array is read as 0…1. With `min_side`, a JPEG file is decoded at a half, a quarter or an
    eighth of its size, if both sides keep that many pixels. With `kept_side`, a file of any format
    is reduced by a whole factor, until its shorter side is under twice that, and its longer side is
    at most four times that.
    """
    if isinstance(source, np.ndarray):
        is_rgb = source.dtype == np.uint8 and source.shape[2:] == (3,) and source.size
        return source if is_rgb else to_rgb(_from_array(source))
    if isinstance(source, Image.Image):
        return to_rgb(ImageOps.exif_transpose(source))
    decode = functools.partial(_decode, min_side=min_side, kept_side=kept_side)
    if isinstance(source, bytes):
        return decode(io.BytesIO(source), "The image")
    if isinstance(source, str | os.PathLike):
        if container_of(Path(source)):
            return decode(io.BytesIO(read_file(source)), os.fspath(source))
        with _as_image_errors(source):
            file = Path(source).open("rb")  # noqa: SIM115
        with file:
            if is_raw(Path(source)):
                return developed(file, os.fspath(source))
            return decode(file if file.seekable() else io.BytesIO(file.read()), os.fspath(source))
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


def was_misread(path: Path) -> bool:
    """Say whether the releases that wrote unmarked shards may have seen other pixels in a file."""
    try:
        with opened(io.BytesIO(read_file(path)), str(path)) as image:
            if (
                colour_transform(image)
                or is_deep(image)
                or any(";16" in str(x) for x in image.tile)
            ):
                return True
            return image.has_transparency_data and is_lost_on_white(image.convert("RGBA"))
    except ImageError:
        return True


def image_key(path: Path) -> str:
    """Return the hash of a file's original bytes, under which a feature store keeps its regions."""
    with _as_image_errors(path):
        if container := container_of(path):
            return find_member(container, path).key
        return key_of(path)


def as_sources(images: ImageSource | Iterable[Any]) -> Iterable[Any]:
    """Wrap a single image in a list, so that a path is not iterated letter by letter."""
    if isinstance(images, np.ndarray):
        return list(images) if images.ndim == 4 else [images]
    if isinstance(images, str | os.PathLike | bytes | Image.Image):
        return [images]
    return images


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


def _decode(file: BinaryIO, name: str, min_side: int | None, kept_side: int | None) -> np.ndarray:
    with opened(file, name) as image:
        side = min_side or max(min(image.size) // _reduction(image, kept_side), 1)
        if isinstance(image, JpegImagePlugin.JpegImageFile):
            image.draft(None, (side, side))
        load_upright(image)
        return to_rgb(image, _reduction(image, kept_side))


def _reduction(image: Image.Image, side: int | None) -> int:
    return max(min(image.size) // side, math.ceil(max(image.size) / (4 * side))) if side else 1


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
