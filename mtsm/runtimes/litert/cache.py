"""LiteRT folders in int8, converted on first use and kept in the user's cache."""

import hashlib
import logging
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import filelock

from mtsm.errors import ExportError
from mtsm.runtimes.litert.converter import convert_folder
from mtsm.runtimes.litert.manifest import Manifest
from mtsm.utils.cache import cache_folder, claim
from mtsm.utils.files import atomic_path, clear_scratch
from mtsm.utils.processes import in_own_process

# Raise it when a change to the networks' code should reach the folders that users have cached.
CONVERSION_FORMAT = 1

Opened = TypeVar("Opened")
Stage = Callable[[Path], Manifest]  # It saves float32 networks in a folder, and describes them.

logger = logging.getLogger(__name__)


def cached(
    what: str,
    key: object,
    stage: Stage,
    load: Callable[[Path], Opened],
    *,
    in_this_process: bool = False,
) -> Opened:
    """Load the folder that has this key, after making it if need be.

    Args:
        what: Its name in the log.
        key: The weights' digests and the settings that decide the networks. Without one, the
            folder is made in this process and is not kept.
        in_this_process: Whether `stage` needs a class that a user has registered here.
    """
    if key is None:
        logger.info("Converting %s to int8.", what)
        with tempfile.TemporaryDirectory() as scratch:
            convert_folder(folder := Path(scratch, "folder"), stage(folder), int8=True)
            return load(folder)
    digest = hashlib.sha256(repr((CONVERSION_FORMAT, what, key)).encode()).hexdigest()
    (entry := cache_folder() / "int8" / digest[:32]).mkdir(parents=True, exist_ok=True)
    claim(entry)
    folder = entry / "folder"
    with filelock.FileLock(entry / ".lock"):  # A second process waits for the first one's work.
        if folder.exists():
            try:
                return load(folder)
            except (ExportError, OSError):
                logger.warning("%s is damaged, so it is made again.", folder)
                shutil.rmtree(folder)
        logger.info("Converting %s to int8, once. The result is kept in %s", what, entry)
        clear_scratch(entry)
        with atomic_path(folder) as new:
            # A process of its own keeps TensorFlow, and the float networks, out of this one.
            in_this_process |= "tensorflow" in sys.modules
            manifest = (
                stage(new) if in_this_process else in_own_process("The conversion", stage, new)
            )
            convert_folder(new, manifest, int8=True)
    return load(folder)
