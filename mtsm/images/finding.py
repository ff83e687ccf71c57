"""Which files under a folder are a user's images."""

import contextlib
import functools
import importlib.util
import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import pathspec

from mtsm.errors import SettingsError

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


class Exclusion:
    """The files and folders that `.gitignore` patterns leave out of a job.

    Args:
        paths: What the job was given. The patterns start from each folder among them.
    """

    def __init__(self, patterns: Sequence[str] = (), paths: Sequence[str] = ()) -> None:
        try:
            self._patterns = pathspec.GitIgnoreSpec.from_lines(patterns)
        except (ValueError, re.error) as error:
            raise SettingsError(f"--exclude takes a pattern as in .gitignore. {error}") from None
        self._roots = [Path(path) for path in paths if patterns and os.path.isdir(path)]  # noqa: PTH112

    def __call__(self, path: Path, *, is_folder: bool = False) -> bool:
        """Say whether it is left out."""
        if not self._patterns:
            return False
        names = [path.relative_to(root) for root in self._roots if path.is_relative_to(root)]
        ending = "/" if is_folder else ""
        return any(self._patterns.match_file(f"{name}{ending}") for name in names or [path])


def walk_files(
    folder: Path, on_error: Callable[[OSError], None] = _warn, exclusion: Exclusion | None = None
) -> Iterator[Path]:
    """Yield the user's files under `folder` in name order, following each linked folder once."""
    seen = set()
    for parent, folders, files in os.walk(folder, onerror=on_error, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not _SYSTEM_FOLDER.fullmatch(name))
        paths = (Path(parent, x) for x in sorted(files) if not _SYSTEM_FILE.fullmatch(x))
        if exclusion:
            folders[:] = [x for x in folders if not exclusion(Path(parent, x), is_folder=True)]
            paths = (path for path in paths if not exclusion(path))
        yield from paths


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


@functools.cache
def has_raw_extra() -> bool:
    """Say whether the extra `raw` is installed."""
    return all(map(importlib.util.find_spec, ("rawpy", "pillow_jxl")))
