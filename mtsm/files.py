"""Writing files so that a reader finds the old one or the new one, never half of one."""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mtsm.errors import MtsmError

PathLike = str | os.PathLike[str]

_SCRATCH_PREFIX = ".writing-"


@contextlib.contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path for a file or folder, and rename it to `path` if all goes well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # A scratch folder lets the name stay as it is: Keras picks its format by the suffix.
    folder = Path(tempfile.mkdtemp(prefix=_SCRATCH_PREFIX, dir=path.parent))
    try:
        yield folder / path.name
        for written in filter(Path.is_file, folder.rglob("*")):
            with written.open("r+b") as file:
                os.fsync(file.fileno())
        (folder / path.name).replace(path)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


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
    except (ValueError, TypeError, KeyError) as cause:
        raise error(f"{path} is damaged ({cause!r}).") from None
    if version > newest_version:
        raise error(
            f"{path.parent} has format version {version}, and this mtsm reads up to "
            f"{newest_version}. Upgrade mtsm."
        )
    return manifest


def is_vacant(folder: Path) -> bool:
    """Say whether `folder` is absent, or a folder with nothing but hidden files in it."""
    if not folder.exists():
        return True
    return folder.is_dir() and all(path.name.startswith(".") for path in folder.iterdir())
