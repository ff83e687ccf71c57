"""The paths in `run.json`. They are relative, so that a shared run tells nothing of its machine."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path

from mtsm.runs.manifest import Manifest
from mtsm.utils.cache import cache_folder
from mtsm.utils.files import write_text
from mtsm.utils.paths import path_from, shareable_path


def shareable(manifest: Manifest, folder: Path) -> Manifest:
    """Return the manifest as it is written into a run's folder."""
    folder = folder.resolve()
    written = _with_paths(manifest, lambda path: Path(shareable_path(path, folder)))
    if written.data:
        with contextlib.suppress(OSError):  # It only saves naming the data set again.
            write_text(_note(written), json.dumps(str(folder)))
    return written


def located(written: Manifest, folder: Path) -> Manifest:
    """Undo `shareable`. A run that was moved without its data finds it from where it was."""

    def from_folder(base: Path) -> Manifest:
        return _with_paths(written, lambda x: Path(os.path.normpath(path_from(base, str(x)))))

    found = from_folder(folder.resolve())
    place = found.data and (found.data.dataset or found.data.features)
    if place and not place.exists():
        with contextlib.suppress(OSError, ValueError):
            return from_folder(Path(json.loads(_note(written).read_text())))
    return found


def _note(written: Manifest) -> Path:
    """Return the file, outside the run, that says where a run with this data was written."""
    identity = repr(written.data and written.data.model_dump(exclude={"options"}))
    return cache_folder() / "places" / hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]


def _with_paths(manifest: Manifest, change: Callable[[Path], Path]) -> Manifest:
    update: dict[str, object] = {}
    if data := manifest.data:
        named = {name: getattr(data, name) for name in ("dataset", "images", "features")}
        paths = {name: change(path) for name, path in named.items() if path}
        files = {"caption_files": tuple(map(change, data.caption_files))}
        update["data"] = data.model_copy(update={**paths, **files})
    # Otherwise it is a shipped model's name, or an address.
    if manifest.origin and manifest.origin.startswith(("/", "./", "../", "~/")):
        path = str(change(Path(manifest.origin)))
        update["origin"] = path if path.startswith(("/", "../", "~/")) else f"./{path}"
    return manifest.model_copy(update=update)
