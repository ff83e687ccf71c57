"""Files that share a stem: a photo's sidecars, its raw file, and other pictures of that name."""

import collections
import contextlib
import functools
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from mtsm.errors import ImageError
from mtsm.images.finding import EXTRA_SUFFIXES, IMAGE_SUFFIXES, is_raw
from mtsm.images.loading import load_image
from mtsm.images.opening import opened
from mtsm.utils.files import is_file

_DEVELOPED = (".jpg", ".jpeg", ".heic", ".hif")  # What a camera writes beside a raw file.
_RAW_HEADER = 2**20
_EXIF_TIME = re.compile(rb"[12]\d{3}:\d\d:\d\d \d\d:\d\d:\d\d")
_SAME_BELOW = 4  # The mean difference between two thumbnails, of 255.

logger = logging.getLogger(__name__)


class Folders:
    """Finds a photo's neighbours. It lists each folder once."""

    def __init__(self) -> None:
        self._by_stem = functools.lru_cache(maxsize=64)(_by_stem)

    def namesakes(self, photo: Path) -> list[Path]:
        """Return the other pictures with the photo's stem, in any case."""
        listed = self._by_stem(photo.parent).get(photo.stem.casefold(), [])
        suffixes = IMAGE_SUFFIXES | EXTRA_SUFFIXES
        return [path for path in listed if path != photo and path.suffix.lower() in suffixes]

    def raw_twins(self, photo: Path) -> list[Path]:
        """Return the raw files that a camera wrote together with the photo."""
        return [path for path in self.namesakes(photo) if is_same_shot(path, photo)]

    def sidecar(self, photo: Path, stem: str, suffix: str) -> Path:
        """Return a file beside the photo, with the suffix in the case that it has on the disk."""
        listed = self._by_stem(photo.parent).get(stem.casefold(), [])
        found = (path for path in listed if path.stem == stem and path.suffix.lower() == suffix)
        return next(filter(is_file, found), photo.with_name(stem + suffix))


def without_raw_twins(paths: list[Path]) -> list[Path]:
    """Leave out each raw file whose JPEG is there too."""
    by_stem = collections.defaultdict(list)
    for path in paths:
        by_stem[path.parent, path.stem.casefold()].append(path)
    return [
        path
        for path in paths
        if not any(is_same_shot(path, x) for x in by_stem[path.parent, path.stem.casefold()])
    ]


def is_same_shot(raw: Path, photo: Path) -> bool:
    """Say whether the first is a raw file, and was taken at the same second as the second.

    Cameras reuse their numbers, so an equal name does not show it.
    """
    if is_raw(raw) and photo.suffix.lower() in _DEVELOPED and is_file(raw) and is_file(photo):
        with contextlib.suppress(OSError, ImageError), photo.open("rb") as file:
            with opened(file, str(photo)) as image:
                taken = (
                    image.getexif().get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal)
                )
            with raw.open("rb") as other:  # Every maker's format has EXIF near its start.
                times = _EXIF_TIME.findall(other.read(_RAW_HEADER))
            return str(taken).encode()[:19] in times if taken else not times
    return False


def is_for_all(sidecar: Path, pictures: Sequence[Path]) -> bool:
    """Say whether `dog.txt` describes each picture called `dog`, and warn if it cannot.

    It does if they are one picture, as a JPEG and its WebP copy are.
    """
    first, *others = without_raw_twins(sorted(pictures))
    return not others or (is_file(sidecar) and _are_one_picture(sidecar.absolute(), first, *others))


@functools.lru_cache(maxsize=16)  # So that the second picture does not warn again.
def _are_one_picture(sidecar: Path, first: Path, *others: Path) -> bool:
    with contextlib.suppress(ImageError):
        if all(np.abs(_thumbnail(first) - _thumbnail(x)).mean() < _SAME_BELOW for x in others):
            return True
    logger.warning(
        "%s could describe %s or %s, so it counts for neither. Give it its picture's whole name, "
        "as in %s.",
        *(sidecar, first.name, others[0].name, first.name + sidecar.suffix),
    )
    return False


def _thumbnail(path: Path) -> np.ndarray:
    if not is_file(path):
        raise ImageError(f"{path} is no file.")
    return np.asarray(Image.fromarray(load_image(path, 64)).resize((32, 32)), np.float32)


def _by_stem(folder: Path) -> dict[str, list[Path]]:
    found = collections.defaultdict(list)
    with contextlib.suppress(OSError, ValueError):  # The photo's own error says why.
        for name in sorted(os.listdir(folder)):  # noqa: PTH208
            found[Path(name).stem.casefold()].append(folder / name)
    return found
