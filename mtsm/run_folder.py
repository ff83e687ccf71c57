"""The run folder's files. Only its model needs TensorFlow."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock

from mtsm import __version__
from mtsm.config import Settings
from mtsm.errors import RunError
from mtsm.files import (
    PathLike,
    atomic_path,
    clear_scratch,
    quoted,
    read_manifest,
    write_json,
    write_text,
)

if TYPE_CHECKING:
    from mtsm.models.captioner import Captioner

FORMAT_VERSION = 2

CROSS_ENTROPY, SCST = "cross_entropy", "scst"  # The stages.

PRETRAINED = "pretrained"  # Wherever a run is read, this name stands for the package's own.
PACKAGED: Path = Path(__file__).with_name(PRETRAINED)

Record = dict[str, Any]  # One epoch's line of history.


class RunFolder:
    """The files of one run. The folder need not exist yet.

    Example:

    ```python
    run = mtsm.RunFolder("run/")
    run.read_settings().model.width, run.read_history()[-1]["loss"]
    ```
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self.manifest = self.path / "run.json"
        self.model = self.path / "model.keras"
        self.history = self.path / "history.jsonl"
        self.checkpoints = self.path / "checkpoints"
        self.before_scst = self.path / "before_scst"  # A run folder itself.
        self.scst_checkpoints = self.checkpoints / "scst"
        self.logs = self.path / "logs"
        self.results = self.path / "results"
        self.report = self.path / "report.html"

    @classmethod
    def find(cls, run: PathLike) -> "RunFolder":
        """Return a run to read. `pretrained` is the package's, unless a run here has that name."""
        named = cls(run)
        is_packaged = os.fspath(run) == PRETRAINED and not named.manifest.is_file()
        return cls(PACKAGED) if is_packaged else named

    @property
    def is_packaged(self) -> bool:
        """Whether it is the pretrained captioner, in whose folder nothing is to be written."""
        return self.path.resolve() == PACKAGED.resolve()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder against other writers. The lock ends with the process."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            raise RunError(f"Another process is writing to {self.path}. Change --out.") from None
        try:
            clear_scratch(self.path)
            yield
        finally:
            lock.release()

    def read_manifest(self) -> dict[str, Any]:
        """Return `run.json`."""
        if not self.manifest.is_file():
            raise RunError(
                f"{self.path} is not a run folder: it has no {self.manifest.name}. "
                "Name a folder that `mtsm train` or `mtsm.save` wrote."
            )
        return read_manifest(self.manifest, FORMAT_VERSION, RunError)

    def write_manifest(self, settings: dict[str, Any], **details: Any) -> None:
        """Write `run.json`."""
        versions = {"format_version": FORMAT_VERSION, "mtsm_version": __version__}
        write_json(self.manifest, versions | details | {"settings": settings})

    def read_settings(self) -> Settings:
        """Return the settings that made the run."""
        try:
            return Settings.model_validate(self.read_manifest().get("settings"))
        except ValueError as error:
            raise RunError(f"{self.manifest} has settings that mtsm cannot use: {error}") from None

    def was_trained_on(self, source: Path) -> bool:
        """Say whether this is the run's data set: as named, or by its file or its folder."""
        data = self.read_manifest().get("data", {})
        files = [Path(path) for path in data.get("caption_files", ())]
        paths = [*files, *(file.parent for file in files), *filter(None, [data.get("dataset")])]
        return source.resolve() in {Path(path).resolve() for path in paths}

    def stored_features(self) -> Path | None:
        """Return the store that the run was trained on, if it is still there."""
        path = self.read_manifest().get("data", {}).get("features")
        return Path(path) if path and Path(path, "store.json").is_file() else None

    def read_history(self, stage: str | None = None) -> list[Record]:
        """Return one record for each finished epoch, of one stage or of both."""
        lines = self.history.read_bytes().splitlines() if self.history.exists() else []
        try:
            return [record for record in map(json.loads, lines) if stage in (None, record["stage"])]
        except (ValueError, TypeError, KeyError) as error:
            raise RunError(
                f"{self.history} is damaged ({error!r}). Delete it, and --resume writes it anew "
                "from the checkpoints."
            ) from None

    def write_history(self, history: list[Record]) -> None:
        """Replace `history.jsonl`."""
        write_text(self.history, "".join(json.dumps(record) + "\n" for record in history))

    def read_model(self) -> "Captioner":
        """Load `model.keras`."""
        if not self.model.is_file():
            raise RunError(
                f"{self.path} has no model. If no epoch has finished, continue with "
                f"`mtsm train --resume --out {quoted(self.path)}`."
            )
        from mtsm.models.archive import read_captioner

        try:
            return read_captioner(self.model)
        except Exception as error:  # Keras passes on the errors of zipfile, json and h5py.
            raise RunError(f"{self.model} is damaged or cannot be read: {error}") from error

    def write_model(self, model: "Captioner") -> None:
        """Replace `model.keras`."""
        # A copy has no optimiser, which would triple the file, and computes well on any device.
        with atomic_path(self.model) as scratch:
            model.copy().save(scratch)
