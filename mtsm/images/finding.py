"""Which files under a folder are a user's images."""

import contextlib
import functools
import importlib.util
import logging
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff"}
    | {".avif", ".heic", ".heif", ".hif", ".ppm", ".pgm"}
)
RAW_SUFFIXES = frozenset(
    {".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".iiq", ".kdc", ".mef", ".mos"}
    | {".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".rwl", ".sr2", ".srf", ".srw"}
)
EXTRA_SUFFIXES = RAW_SUFFIXES | {".jxl"}  # They need the extra `raw`.
JXL_SIGNATURE = re.compile(rb"\xff\x0a|\0\0\0\x0cJXL ")
HEIF_SIGNATURE = re.compile(rb"....ftyp(hei[cxms]|hev[cxms]|mif1|msf1|avi[fs])", re.DOTALL)
# The magic bytes of JPEG, PNG, GIF and WebP.
WEB_SIGNATURE = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP", re.DOTALL)
# TIFF is left out, because cameras' raw files have its signature too.
_SIGNATURE = re.compile(WEB_SIGNATURE.pattern + b"|" + HEIF_SIGNATURE.pattern, re.DOTALL)
# Hidden folders, and where NAS boxes, Windows, macOS and Lightroom keep thumbnails, deleted files
# and snapshots.
_SYSTEM_FOLDER = re.compile(
    r"(?is)\..*|@eaDir|@__thumb|[#@]recycle|\$recycle\.bin|recycler|#snapshot|@recently-snapshot"
    r"|System Volume Information|lost\+found|__MACOSX|.*\.lrdata"
)
# Hidden files, and the thumbnails of cameras, Synology and Windows.
_SYSTEM_FILE = re.compile(r"(?is)\..*|.*\.thm|SYNO(PHOTO|FILE)_THUMB.*|thumbs\.db|desktop\.ini")

logger = logging.getLogger(__name__)


def _warn(error: OSError) -> None:
    logger.warning("%s cannot be read, and is passed over: %s.", error.filename, error.strerror)


def walk_files(folder: Path, on_error: Callable[[OSError], None] = _warn) -> Iterator[Path]:
    """Yield the user's files under `folder` in name order, following each linked folder once."""
    seen = set()
    for parent, folders, files in os.walk(folder, onerror=on_error, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not _SYSTEM_FOLDER.fullmatch(name))
        yield from (Path(parent, x) for x in sorted(files) if not _SYSTEM_FILE.fullmatch(x))


def walk_images(folder: Path) -> Iterator[Path]:
    """Yield the images among those."""
    return filter(is_image_file, walk_files(folder))


def is_image_file(path: Path) -> bool:
    """Say whether a file has an image's suffix, or else an image's signature."""
    with contextlib.suppress(OSError):
        if not path.is_file() and path.exists():  # Opening a named pipe would block for ever.
            return False
        if path.suffix.lower() not in IMAGE_SUFFIXES:
            with path.open("rb") as file:
                return bool(_SIGNATURE.match(file.read(12)))
    return path.suffix.lower() in IMAGE_SUFFIXES


def is_photo(path: Path) -> bool:
    """Say whether a library's file is an image, or a raw or JPEG XL file that can be read."""
    is_extra = path.suffix.lower() in EXTRA_SUFFIXES and has_raw_extra() and path.is_file()
    return is_extra or is_image_file(path)


def is_raw(path: Path) -> bool:
    """Say whether it has the suffix of a camera's raw file."""
    return path.suffix.lower() in RAW_SUFFIXES


def is_twin(path: Path) -> bool:
    """Say whether a camera writes such a file beside a raw one."""
    return path.suffix.lower() in (".jpg", ".jpeg", ".heic", ".hif")


def without_raw_twins(paths: list[Path]) -> list[Path]:
    """Leave out each raw file whose JPEG is there too."""
    developed = {(path.parent, path.stem.casefold()) for path in filter(is_twin, paths)}
    return [x for x in paths if not (is_raw(x) and (x.parent, x.stem.casefold()) in developed)]


@functools.cache
def has_raw_extra() -> bool:
    """Say whether the extra `raw` is installed."""
    return all(map(importlib.util.find_spec, ("rawpy", "pillow_jxl")))
