"""Writing files so that a reader finds the old one or the new one, never half of one."""

import contextlib
import errno
import functools
import hashlib
import json
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mtsm.errors import MtsmError, NoRoomError, SettingsError

PathLike = str | os.PathLike[str]

_SCRATCH_PREFIX = ".writing-"
_ADDRESS = re.compile(r"[A-Za-z][A-Za-z0-9+]+:/")  # A Path keeps one of the two slashes.
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def is_address(path: PathLike) -> bool:
    """Say whether it begins as `gs://` or `https://` does."""
    return bool(_ADDRESS.match(os.fspath(path)))


def local_path(path: PathLike) -> Path:
    """Return the path, unless it is an address: `gs://bucket` must not become a folder `gs:`."""
    if is_address(path):
        raise SettingsError(
            f"{path} is an address, and mtsm takes only a local path here. Mount the storage, or "
            "copy the files. For a folder that has this name, begin with ./"
        )
    return Path(path).absolute() if is_address(Path(path)) else Path(path)


@contextlib.contextmanager
def no_room_as_error(what: object) -> Iterator[None]:
    """Turn a full disk into a NoRoomError, whichever library met it."""
    try:
        yield
    except NoRoomError:
        raise
    except Exception as error:  # TensorFlow, h5py and safetensors give only the system's words.
        if not (cause := next((x for x in map(os.strerror, _NO_ROOM) if x in str(error)), None)):
            raise
        raise NoRoomError(
            f"Cannot write {what}: {cause}. What was saved before is whole. Free some space and "
            "try again."
        ) from error


@contextlib.contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Yield a hidden folder in `parent`, from which a rename is atomic, and then delete it."""
    parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=_SCRATCH_PREFIX, dir=parent))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path for a file or folder, and rename it to `path` if all goes well."""
    # A scratch folder lets the name stay as it is: Keras picks its format by the suffix.
    with no_room_as_error(path), scratch_folder(path.parent) as folder:
        yield folder / path.name
        _flush(folder)
        (folder / path.name).replace(path)


def is_read_only(path: Path) -> bool:
    """Say whether a file is marked so. Renaming over it would succeed, and so would root."""
    return path.exists() and not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK))


def clear_scratch(parent: Path) -> None:
    """Delete what killed writers left in a folder that no other process is writing to."""
    for folder in parent.glob(f"{_SCRATCH_PREFIX}*"):
        shutil.rmtree(folder, ignore_errors=True)


def publish_numbered(folder: Path, parent: Path) -> Path:
    """Rename a folder to the integer after the highest in `parent`, and return its new path."""
    _flush(folder)
    while True:
        taken = [int(path.name) for path in parent.iterdir() if path.name.isdecimal()]
        path = parent / str(max(taken, default=0) + 1)
        try:
            return folder.rename(path)
        except OSError:
            if not path.exists():  # If it does, another process has just taken the number.
                raise


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    """Write indented JSON atomically."""
    write_text(path, json.dumps(value, indent=2) + "\n")


def read_manifest(path: Path, newest_version: int, error: type[MtsmError]) -> dict[str, Any]:
    """Read the JSON file that describes a stored folder, and check its format version."""
    try:
        manifest = dict(json.loads(path.read_text(encoding="utf-8")))
        version = int(manifest["format_version"])
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as cause:
        raise error(f"{path} is damaged ({cause!r}).") from None
    if version > newest_version:
        raise error(
            f"{path.parent} has format version {version}, and this mtsm reads up to "
            f"{newest_version}. Upgrade mtsm."
        )
    return manifest


def file_digest(path: Path) -> str:
    """Return the first 32 digits of a file's SHA-256. It is read again only if it has changed."""
    status = path.stat()
    return _digest(path, (status.st_ino, status.st_size, status.st_ctime_ns))


@functools.cache
def _digest(path: Path, version: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def quoted(path: PathLike) -> str:
    """Return a path as it goes into a command that a message suggests."""
    return shlex.quote(os.fspath(path))


def printable(text: str) -> str:
    """Replace what UTF-8 cannot encode, such as the surrogates for a file name's invalid bytes."""
    return re.sub("[\ud800-\udfff]", "\ufffd", text)


def one_line(text: str) -> str:
    """Escape the tabs, line ends and other controls that would break a line of columns."""
    return re.sub("[\x00-\x1f\x7f-\x9f\u2028\u2029]", lambda x: ascii(x[0])[1:-1], printable(text))


def is_file(path: PathLike) -> bool:
    """Say whether it is a file. `Path.is_file` raises for a name that is too long."""
    return os.path.isfile(path)  # noqa: PTH113


def is_vacant(folder: Path) -> bool:
    """Say whether `folder` is absent, or a folder with nothing but hidden files in it."""
    if not folder.exists():
        return True
    return folder.is_dir() and all(path.name.startswith(".") for path in folder.iterdir())


def _flush(folder: Path) -> None:
    for written in filter(Path.is_file, folder.rglob("*")):
        with written.open("rb") as file:
            os.fsync(file.fileno())
