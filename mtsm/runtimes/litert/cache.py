"""LiteRT folders in int8, made on first use and kept in the user's cache."""

import contextlib
import hashlib
import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

import filelock

from mtsm.errors import ExportError
from mtsm.runtimes.litert.blanks import BLANKS, MisfitError, fill
from mtsm.runtimes.litert.converter import convert_folder
from mtsm.runtimes.litert.manifest import Manifest
from mtsm.utils.cache import cache_folder, claim
from mtsm.utils.files import atomic_path, clear_scratch
from mtsm.utils.pretrained import NamedWeights
from mtsm.utils.processes import in_own_process

# Raise it when a change to the networks' code should reach the folders that users have cached, and
# then run `scripts/make_blanks.py`.
CONVERSION_FORMAT = 2

_ROOM = 500e6  # Bytes, for `general` and its recogniser.

Opened = TypeVar("Opened")

logger = logging.getLogger(__name__)


class Recipe(NamedTuple):
    """How to make a folder.

    Attributes:
        what: Its name in the log.
        key: The weights' digests and the settings that decide the networks. Without one, the
            folder is made in this process and is not kept.
        stage: Saves float32 networks in a folder, and describes them.
        design: The part of the key that decides the graphs. A blank may have been made for it.
        weights, files: Return what such a blank lacks.
        in_this_process: Whether `stage` needs a class that a user has registered here.
    """

    what: str
    key: object
    stage: Callable[[Path], Manifest]
    design: object = None
    weights: Callable[[], NamedWeights] = tuple
    files: Callable[[], Mapping[str, Path]] = dict
    in_this_process: bool = False

    @property
    def folder(self) -> Path:
        """Its place in the cache."""
        return cache_folder() / "int8" / _digest(self.what, self.key) / "folder"

    @property
    def blank(self) -> Path:
        """Where the package has its blank, if it has one."""
        return BLANKS / f"{_digest(self.what, self.design)}.zip"


def cached(recipe: Recipe, load: Callable[[Path], Opened]) -> Opened:
    """Load a recipe's folder, after making it if need be."""
    if recipe.key is None:
        logger.info("Converting %s to int8.", recipe.what)
        with tempfile.TemporaryDirectory() as scratch:
            convert_folder(folder := Path(scratch, "folder"), recipe.stage(folder), int8=True)
            return load(folder)
    (entry := (folder := recipe.folder).parent).mkdir(parents=True, exist_ok=True)
    claim(entry)
    # A second process waits for the first one's work. An image of a container may be read-only.
    is_final = folder.exists() and not os.access(entry, os.W_OK)
    with contextlib.nullcontext() if is_final else filelock.FileLock(entry / ".lock"):
        if folder.exists():
            try:
                return load(folder)
            except (ExportError, OSError):
                logger.warning("%s is damaged, so it is made again.", folder)
                shutil.rmtree(folder)
        logger.info("Converting %s to int8, once. The result is kept in %s", recipe.what, entry)
        clear_scratch(entry)
        with atomic_path(folder) as new:
            if not _filled(recipe, new):
                _convert(recipe, new)
    return load(folder)


def has_room_for(recipe: Recipe) -> bool:
    """Say whether the cache has the folder, or could take it."""
    nearest = next(
        path for path in (recipe.folder, *recipe.folder.parents) if os.path.lexists(path)
    )
    is_writable = nearest.is_dir() and os.access(nearest, os.W_OK)
    return nearest == recipe.folder or (is_writable and shutil.disk_usage(nearest).free > _ROOM)


def _filled(recipe: Recipe, folder: Path) -> bool:
    if not recipe.blank.is_file():
        return False
    try:
        fill(recipe.blank, recipe.weights(), recipe.files(), folder)
    except MisfitError:  # An older run names its weights otherwise, and Keras migrates them.
        shutil.rmtree(folder)
        return False
    return True


def _convert(recipe: Recipe, folder: Path) -> None:
    # A process of its own keeps TensorFlow, and the float networks, out of this one.
    if recipe.in_this_process or "tensorflow" in sys.modules:
        manifest = recipe.stage(folder)
    else:
        manifest = in_own_process("The conversion", recipe.stage, folder)
    convert_folder(folder, manifest, int8=True)


def _digest(what: str, key: object) -> str:
    return hashlib.sha256(repr((CONVERSION_FORMAT, what, key)).encode()).hexdigest()[:32]
