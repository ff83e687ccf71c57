"""mtsm's folders on a user's machine."""

import os
from pathlib import Path

import platformdirs

from mtsm.utils.files import local_path


def data_folder() -> Path:
    """Return the folder for what cannot be made again: `MTSM_DATA`, or else the user's."""
    return local_path(os.environ.get("MTSM_DATA") or platformdirs.user_data_dir("mtsm")).absolute()


def cache_folder() -> Path:
    """Return `MTSM_CACHE`, or else mtsm's folder in the user's cache."""
    folder = os.environ.get("MTSM_CACHE") or platformdirs.user_cache_dir("mtsm")
    return local_path(folder).absolute()
