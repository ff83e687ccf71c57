"""LiteRT folders in int8, made on first use and kept in the user's cache."""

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
from mtsm.utils.files import atomic_path, clear_scratch, no_room_as_error
from mtsm.utils.pretrained import NamedWeights
from mtsm.utils.processes import in_own_process

# Raise it when a change to the networks' code should reach the folders that users have cached, and
# then run `scripts/make_blanks.py`.
CONVERSION_FORMAT = 2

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
    def blank(self) -> Path:
        """Where the package has its blank, if it has one."""
        return BLANKS / f"{_digest(self.what, self.design)}.zip"


def cached(recipe: Recipe, load: Callable[[Path], Opened]) -> Opened:
    """Load a recipe's folder, after making it if need be."""
    if recipe.key is not None:
        try:
            return _from_cache(recipe, load)
        except OSError as error:
            logger.warning("The cache cannot keep %s. Set MTSM_CACHE. (%s)", recipe.what, error)
    logger.info("Converting %s to int8.", recipe.what)
    with tempfile.TemporaryDirectory() as scratch, no_room_as_error(scratch):
        _make(recipe, folder := Path(scratch, "folder"))
        return load(folder)


def _from_cache(recipe: Recipe, load: Callable[[Path], Opened]) -> Opened:
    entry = cache_folder() / "int8" / _digest(recipe.what, recipe.key)
    entry.mkdir(parents=True, exist_ok=True)
    claim(entry)
    if (folder := entry / "folder").exists() and not os.access(entry, os.W_OK):
        return load(folder)  # A container's image may be read-only.
    with filelock.FileLock(entry / ".lock"):  # A second process waits for the first one's work.
        if folder.exists():
            try:
                return load(folder)
            except (ExportError, OSError):
                logger.warning("%s is damaged, so it is made again.", folder)
                shutil.rmtree(folder)
        logger.info("Converting %s to int8, once. The result is kept in %s", recipe.what, entry)
        clear_scratch(entry)
        with atomic_path(folder) as new:
            _make(recipe, new)
    return load(folder)


def _make(recipe: Recipe, folder: Path) -> None:
    if not _filled(recipe, folder):
        _convert(recipe, folder)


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
    if recipe.key is None or recipe.in_this_process or "tensorflow" in sys.modules:
        manifest = recipe.stage(folder)
    else:
        manifest = in_own_process("The conversion", recipe.stage, folder)
    convert_folder(folder, manifest, int8=True)


def _digest(what: str, key: object) -> str:
    return hashlib.sha256(repr((CONVERSION_FORMAT, what, key)).encode()).hexdigest()[:32]
