"""TF Serving's configuration and a note on starting it, which every export carries."""

import shutil
from pathlib import Path

SERVER_FILES = Path(__file__).with_name("server")


def write_deployment(folder: Path) -> None:
    """Copy them into an export's `assets.extra`."""
    for path in SERVER_FILES.iterdir():
        shutil.copyfile(path, folder / path.name)
