"""mtsm's folders on a user's machine, and the limit on the cache's size."""

import contextlib
import fcntl
import logging
import os
import re
import shutil
import uuid
from pathlib import Path

import platformdirs
import pydantic

from mtsm.errors import SettingsError
from mtsm.utils.files import local_path

DEFAULT_LIMIT = "30GB"

_claimed: dict[Path, int] = {}  # Each one's descriptor, which holds its lock.

logger = logging.getLogger(__name__)


def data_folder() -> Path:
    """Return the folder for what cannot be made again: `MTSM_DATA`, or else the user's."""
    return local_path(os.environ.get("MTSM_DATA") or platformdirs.user_data_dir("mtsm")).absolute()


def cache_folder() -> Path:
    """Return `MTSM_CACHE`, or else mtsm's folder in the user's cache."""
    folder = os.environ.get("MTSM_CACHE") or platformdirs.user_cache_dir("mtsm")
    return local_path(folder).absolute()


def claim(folder: Path) -> None:
    """Keep an entry of the cache while this process lives, and make room among the others."""
    entry = folder.absolute()
    if entry.parent.parent != cache_folder() or not _is_entry(entry):
        return
    limit = _limit()
    with contextlib.suppress(OSError):  # A read-only cache does not grow.
        if entry not in _claimed:
            _claimed[entry] = os.open(entry, os.O_RDONLY)
            fcntl.flock(_claimed[entry], fcntl.LOCK_SH)
        os.utime(entry)
        _trim(limit)


def _limit() -> int:
    text = os.environ.get("MTSM_CACHE_LIMIT") or DEFAULT_LIMIT
    try:
        return int(pydantic.TypeAdapter(pydantic.ByteSize).validate_python(text))
    except pydantic.ValidationError:
        raise SettingsError(f"MTSM_CACHE_LIMIT is a size such as 30GB, not {text!r}.") from None


def _is_entry(path: Path) -> bool:
    """Say whether mtsm has named it, and can make it again."""
    is_named = re.fullmatch("(int8|features)/[0-9a-f]{16,32}", "/".join(path.parts[-2:]))
    return bool(is_named) and not path.is_symlink()


def _trim(limit: int) -> None:
    entries = sorted(filter(_is_entry, cache_folder().glob("*/*")), key=os.path.getmtime)
    sizes = [sum(x.lstat().st_size for x in entry.rglob("*")) for entry in entries]
    excess = sum(sizes) - limit
    for entry, size in zip(entries, sizes, strict=True):
        if excess > 0 and _drop(entry):
            excess -= size
            logger.info("The cache is over MTSM_CACHE_LIMIT, so %s is deleted.", entry)


def _drop(entry: Path) -> bool:
    descriptor = os.open(entry, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # Under another name first, since half of a store would not open.
        shutil.rmtree(entry.rename(entry.with_name(uuid.uuid4().hex)))
    except BlockingIOError:
        return False
    finally:
        os.close(descriptor)
    return True
