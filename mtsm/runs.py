"""The run folder: its format, saving and loading."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import keras

from mtsm import __version__
from mtsm.config import Settings, differences
from mtsm.errors import RunError, SettingsError
from mtsm.files import PathLike, atomic_path, is_vacant, read_manifest, write_json, write_text
from mtsm.models.captioner import Captioner
from mtsm.models.ensemble import Ensemble
from mtsm.models.image_captioner import ImageCaptioner
from mtsm.vision.region_extractor import RegionExtractor

FORMAT_VERSION = 1

CROSS_ENTROPY, SCST = "cross_entropy", "scst"  # The stages.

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

    def read_history(self, stage: str | None = None) -> list[Record]:
        """Return one record for each finished epoch, of one stage or of both."""
        lines = self.history.read_text("utf-8").splitlines() if self.history.exists() else []
        return [record for record in map(json.loads, lines) if stage in (None, record["stage"])]

    def write_history(self, history: list[Record]) -> None:
        """Replace `history.jsonl`."""
        write_text(self.history, "".join(json.dumps(record) + "\n" for record in history))

    def read_model(self) -> Captioner:
        """Load `model.keras`."""
        if not self.model.is_file():
            raise RunError(
                f"{self.path} has no model, because no epoch has finished. "
                f"Continue with `mtsm train --resume --out {self.path}`."
            )
        try:
            model = keras.saving.load_model(self.model, compile=False, safe_mode=True)
        except Exception as error:  # Keras passes on the errors of zipfile, json and h5py.
            raise RunError(f"{self.model} is damaged or cannot be read: {error}") from error
        if not isinstance(model, Captioner):
            raise RunError(f"{self.model} is not an mtsm Captioner.")
        return model

    def write_model(self, model: Captioner) -> None:
        """Replace `model.keras`."""
        # A copy has no optimiser, which would triple the file, and computes well on any device.
        with atomic_path(self.model) as scratch:
            model.copy().save(scratch)


def save(captioner: ImageCaptioner[Captioner], path: PathLike) -> None:
    """Write a run folder. An earlier `save` there is replaced; anything else is refused."""
    run, model = RunFolder(path), captioner.model
    if not isinstance(model, Captioner):
        raise RunError("A run holds one Captioner. Save each model, and use `mtsm.load_ensemble`.")
    if not is_vacant(run.path) and (not run.manifest.is_file() or "data" in run.read_manifest()):
        raise RunError(f"{run.path} holds a training run or other files. Save to another folder.")
    groups = {
        "features": captioner.extractor.settings,
        "text": model.vocabulary.settings,
        "model": model.settings,
        "decode": model.decoding,
    }
    run.write_model(model)
    run.write_manifest({name: group.model_dump() for name, group in groups.items()})


def load(path: PathLike) -> ImageCaptioner[Captioner]:
    """Return the best model of a run, with the extractor that it was trained on."""
    run = RunFolder(path)
    settings = run.read_settings()
    model = run.read_model()
    model.decoding = settings.decode
    return ImageCaptioner(RegionExtractor(settings.features), model)


def load_ensemble(paths: Iterable[PathLike]) -> ImageCaptioner[Ensemble]:
    """Return runs that share a vocabulary and features as one captioner."""
    members = [(path, load(path)) for path in paths]
    for path, member in members[1:]:
        first, theirs = members[0][1].extractor.settings, member.extractor.settings
        if changed := differences(theirs.model_dump(), first.in_effect(), "features."):
            raise SettingsError(
                f"{path} was trained on other features than {members[0][0]}: {changed}. "
                "An ensemble shares them."
            )
    ensemble = Ensemble(member.model for _, member in members)
    return ImageCaptioner(members[0][1].extractor, ensemble)
