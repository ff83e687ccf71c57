"""The run folder's files. Only its model needs TensorFlow."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock
import numpy as np
import pydantic
import safetensors.numpy

from mtsm import __version__
from mtsm.errors import ModelError, RunError, SettingsError, WeightsError
from mtsm.runs.hub import fetch_run, is_hub_address
from mtsm.runs.locations import located, shareable
from mtsm.runs.manifest import Manifest
from mtsm.settings.as_text import explain
from mtsm.settings.groups import Settings
from mtsm.settings.presets import PRESETS
from mtsm.settings.seams import GENERAL, LITERT_MANIFEST, PAPER, SHIPPED
from mtsm.utils.files import (
    PathLike,
    atomic_path,
    clear_scratch,
    local_path,
    quoted,
    read_manifest,
    write_json,
    write_text,
)
from mtsm.vision.weights_digest import Weights, digest

if TYPE_CHECKING:
    from mtsm.models.captioner import Captioner
    from mtsm.vision.region_extractor import RegionExtractor

FORMAT_VERSION = 5

# The stages.
CROSS_ENTROPY: str = "cross_entropy"
SCST: str = "scst"

# Wherever a run is read, these names stand for the package's own.
_SHIPPED = {name: Path(__file__).parents[1] / name for name in SHIPPED}
DEFAULT_MODEL: Path = _SHIPPED[GENERAL]

Record = dict[str, Any]  # One epoch's line of history.


class RunFolder:
    """The files of one run.

    Args:
        path: The folder, which need not exist yet.

    Example:

    ```python
    run = mtsm.RunFolder("run/")
    run.read_settings().model.width, run.read_history()[-1]["loss"]
    ```
    """

    def __init__(self, path: PathLike) -> None:
        self.path = local_path(path)
        self.manifest = self.path / "run.json"
        self.model = self.path / "model.keras"
        self.extractor_weights = self.path / "extractor.safetensors"
        self.history = self.path / "history.jsonl"
        self.splits = self.path / "splits.json"
        self.checkpoints = self.path / "checkpoints"
        self.before_scst = self.path / "before_scst"  # A run folder itself.
        self.scst_checkpoints = self.checkpoints / "scst"
        self.logs = self.path / "logs"
        self.results = self.path / "results"
        self.report = self.path / "report.html"
        self.card = self.path / "README.md"
        self._hub_address: str | None = None

    @classmethod
    def find(cls, run: PathLike) -> "RunFolder":
        """Return a run to read: a folder, `hf://OWNER/NAME`, `general`, `pretrained` or `paper`.

        The last three are the package's, unless a run here has that name.
        """
        name = os.fspath(run)
        if is_hub_address(name):
            path, address = fetch_run(name)
            fetched = cls(path)
            fetched._hub_address = address
            return fetched
        if name in PRESETS and not cls(run)._has_model:
            raise SettingsError(
                f"{name} is a preset, which has no weights. `{PAPER}` is the MTSM paper's model, "
                f"trained and ready to use. To train this one: mtsm train DATA --preset {name}"
            )
        is_shipped = name in SHIPPED and not cls(run).manifest.is_file()
        return cls.shipped(name) if is_shipped else cls(run)

    @classmethod
    def shipped(cls, name: str) -> "RunFolder":
        """Return one of the captioners that come with the package."""
        return cls(_SHIPPED[name])

    @property
    def _has_model(self) -> bool:
        """Whether it is a run or has exports, and not, for instance, a clone's `mtsm/`."""
        marks = self.manifest.name, LITERT_MANIFEST, "[0-9]*/"
        return any(any(self.path.glob(mark)) for mark in marks)

    @property
    def is_packaged(self) -> bool:
        """Whether it is one of the captioners that come with the package."""
        return self.path.resolve() in {path.resolve() for path in _SHIPPED.values()}

    @property
    def is_read_only(self) -> bool:
        """Whether it is the package's or the Hub's, so that results are written elsewhere."""
        return self.is_packaged or self._hub_address is not None

    @property
    def address(self) -> str:
        """What `find` takes to return this run, from any working directory."""
        if self.is_packaged:
            return self.path.resolve().name
        return self._hub_address or str(self.path.absolute())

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

    def load_manifest(self) -> Manifest:
        """Return `run.json`, checked and typed."""
        if (self.path / LITERT_MANIFEST).is_file():
            raise RunError(
                f"{self.path} is a LiteRT folder, which `mtsm caption --model` and `mtsm.load` "
                "take. Here, name the run that it was exported from."
            )
        if not self.manifest.is_file():
            raise RunError(
                f"{self.path} is not a run folder: it has no {self.manifest.name}. "
                "Name a folder that `mtsm train` or `mtsm.save` wrote."
            )
        values = read_manifest(self.manifest, FORMAT_VERSION, RunError)
        try:
            manifest = Manifest.model_validate(values)
        except pydantic.ValidationError as error:
            raise RunError(
                f"{self.manifest} has settings that mtsm cannot use: {explain(error)}"
            ) from None
        return manifest if int(values["format_version"]) < 4 else located(manifest, self.path)

    def save_manifest(self, manifest: Manifest, destination: Path | None = None) -> None:
        """Undo `load_manifest`. A folder that is about to be renamed names its `destination`."""
        manifest = shareable(manifest, destination or self.path)
        versions = {"format_version": FORMAT_VERSION, "mtsm_version": __version__}
        write_json(self.manifest, versions | manifest.to_json())

    def read_settings(self) -> Settings:
        """Return the settings that made the run."""
        return self.load_manifest().settings

    def was_trained_on(self, source: Path) -> bool:
        """Say whether this is the run's data set: as named, or by its file or its folder."""
        if (data := self.load_manifest().data) is None:
            return False
        paths = [data.dataset, *data.caption_files, *(file.parent for file in data.caption_files)]
        return source.resolve() in {path.resolve() for path in paths if path}

    def stored_features(self) -> Path | None:
        """Return the store that the run was trained on, if it is still there."""
        data = self.load_manifest().data
        path = data.features if data else None
        return path if path and (path / "store.json").is_file() else None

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

    def require_model(self) -> Path:
        """Return the path of `model.keras`, if it is there."""
        if not self.model.is_file():
            raise RunError(
                f"{self.path} has no model. If no epoch has finished, continue with "
                f"`mtsm train --resume --out {quoted(self.path)}`."
            )
        return self.model

    def read_model(self) -> "Captioner":
        """Load `model.keras`."""
        self.require_model()
        from mtsm.models.saving.archive import read_captioner

        try:
            return read_captioner(self.model)
        except WeightsError:
            raise  # The base model is missing, and the file is whole.
        except ModelError as error:
            raise RunError(f"{self.model} cannot be loaded. {error}") from None
        except Exception as error:  # Keras passes on the errors of zipfile, json and h5py.
            raise RunError(f"{self.model} is damaged or cannot be read: {error}") from error

    def write_model(self, model: "Captioner") -> None:
        """Replace `model.keras`."""
        from mtsm.models.saving.archive import write_captioner

        with atomic_path(self.model) as scratch:
            write_captioner(model, scratch)

    def read_extractor(self, precision: str) -> "RegionExtractor":
        """Return the extractor that the model was trained on."""
        from mtsm.vision.region_extractor import RegionExtractor

        settings = self.read_settings().override({"features.precision": precision})
        return RegionExtractor(settings.features, changed_weights=self.read_extractor_weights())

    def read_extractor_weights(self) -> dict[str, np.ndarray]:
        """Return the extractor's weights that are not the pretrained ones."""
        if (expected := self.load_manifest().extractor_weights) is None:
            return {}
        with contextlib.suppress(FileNotFoundError, safetensors.SafetensorError):
            if digest(weights := safetensors.numpy.load_file(self.extractor_weights)) == expected:
                return weights
        raise RunError(
            f"{self.extractor_weights} is missing or damaged. It holds the changed weights of the "
            "run's extractor, so copy it along with the model."
        )

    def write_extractor_weights(self, weights: Weights) -> None:
        """Replace `extractor.safetensors`. Without changed weights there is no such file."""
        if not weights:
            return self.extractor_weights.unlink(missing_ok=True)
        with atomic_path(self.extractor_weights) as scratch:
            scratch.write_bytes(safetensors.numpy.save(dict(weights)))
        return None
