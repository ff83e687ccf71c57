"""The folder for what mtsm can make again."""

import os
from pathlib import Path

import platformdirs

from mtsm.utils.files import local_path


def cache_folder() -> Path:
    """Return `MTSM_CACHE`, or else mtsm's folder in the user's cache."""
    folder = os.environ.get("MTSM_CACHE") or platformdirs.user_cache_dir("mtsm")
    return local_path(folder).absolute()
