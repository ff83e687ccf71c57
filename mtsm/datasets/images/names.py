"""Normalise image names from another machine to relative paths with forward slashes."""

import dataclasses
import posixpath
import re
import unicodedata
import urllib.parse
from pathlib import Path

from mtsm.datasets.dataset import Record
from mtsm.datasets.tables.table import is_image_name
from mtsm.images.finding import IMAGE_SUFFIXES
from mtsm.utils.paths import path_from

_URL = re.compile(r"[a-z][a-z0-9+]+://", re.IGNORECASE)
_ABSOLUTE = re.compile(r"/|~/|[A-Za-z]:/")
_UPLOAD_PREFIX = re.compile(r"(?<![^/])[0-9a-f]{8}(?:-[0-9a-f-]{27})?[-_](?=[^/]+$)")


def portable(records: list[Record], keep_posix: bool) -> list[Record]:
    """Make absolute paths and URLs relative to their common folder, so that copies split alike.

    With `keep_posix`, a name that is already a POSIX path stays as it is.
    """
    paths = {
        record.name: _path(record.name)
        for record in records
        if not keep_posix or "\\" in record.name or ":/" in record.name
    }
    absolute = [path.split("/")[:-1] for path in paths.values() if _ABSOLUTE.match(path)]
    levels = [len(set(folders)) for folders in zip(*absolute, strict=False)]
    depth = next((index for index, count in enumerate(levels) if count > 1), len(levels))

    def rename(record: Record) -> Record:
        path = paths.get(record.name, record.name)
        if record.name not in paths or not _ABSOLUTE.match(path):
            return record.renamed(path)
        relative = record.renamed("/".join(path.split("/")[depth:]).lstrip("/"))
        return dataclasses.replace(relative, location=str(path_from(Path(), path)))

    return list(map(rename, records))


def folded(name: str) -> str:
    """Return a name case-folded and normalised, as Windows and macOS compare names."""
    return unicodedata.normalize("NFC", name).casefold()


def base_name(name: str) -> str:
    """Return what follows the last slash or backslash."""
    return re.split(r"[\\/]", name)[-1]


def without_image_suffix(name: str) -> str:
    """Return `dog` for `dog.JPG`, and `v1.2` for `v1.2`."""
    stem, dot, suffix = name.rpartition(".")
    return stem if (dot + suffix).lower() in IMAGE_SUFFIXES else name


def without_upload_prefix(name: str) -> str:
    """Return `dog.jpg` for `3fa81c0d-dog.jpg`, as Label Studio and others name an upload."""
    return _UPLOAD_PREFIX.sub("", name)


def _path(name: str) -> str:
    if url := _URL.match(name):
        address = name[url.end() :].partition("?")[0]
        # If the path has no image suffix, the query string identifies the image.
        name = "/" + urllib.parse.unquote(address if is_image_name(address) else name[url.end() :])
    return posixpath.normpath(re.sub(r"[\\/]+", "/", name))
