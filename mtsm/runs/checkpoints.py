"""Checkpoints: all that a run needs to resume exactly."""

import contextlib
import dataclasses
import json
import logging
import re
import shutil
import uuid
import zipfile
from pathlib import Path
from typing import Any

import keras

from mtsm.errors import RunError
from mtsm.models.fitting.training_step import random_state
from mtsm.models.saving import archive
from mtsm.runs.folder import Record
from mtsm.runs.position import Position
from mtsm.utils.files import atomic_path, clear_scratch

_STATE = "state.json"
_KEPT = 2
_NAME = re.compile(r"epoch-\d+(-step-\d+)?(\.keras)?")

logger = logging.getLogger(__name__)


class Checkpoints:
    """A folder with the last few checkpoints.

    Each is a Keras archive of the compiled model, which has the optimiser's variables and so the
    schedule's step, with the rest of the state added. In format 1 it is a folder.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def exist(self) -> bool:
        """Say whether there is one to resume from."""
        return bool(self._newest_first())

    def has_an_epoch(self) -> bool:
        """Say whether any is from after the first epoch's end."""
        return any(_progress(path) >= (1, 0) for path in self._newest_first())

    def has_format_1(self) -> bool:
        """Say whether any is a folder, which has no vocabulary."""
        return any(path.is_dir() for path in self._newest_first())

    def save(self, model: keras.Model, history: list[Record], position: Position) -> None:
        """Write the state at `position` in the epoch after `history`, and drop old checkpoints."""
        state = {
            "history": history,
            "position": dataclasses.asdict(position),
            "random_state": [variable.numpy().tolist() for variable in random_state(model)],
        }
        step = f"-step-{position.step:07d}" if position.step else ""
        with atomic_path(self.folder / f"epoch-{len(history):05d}{step}.keras") as scratch:
            model.save(scratch)
            with zipfile.ZipFile(scratch, "a") as file:
                file.writestr(_STATE, json.dumps(state))
        for old in self._newest_first()[_KEPT:]:
            _delete(old)

    def restore(self, model: keras.Model) -> tuple[list[Record], Position]:
        """Load the newest intact checkpoint into a compiled model, and return where it was."""
        clear_scratch(self.folder)
        paths = self._newest_first()
        state, damaged = None, []
        for path in paths:
            if (state := _load(path, model)) is not None:
                break
            damaged.append(path)
        # Within the first epoch, training can simply start over.
        if state is None and (self.has_format_1() or any(_progress(p) > (1, 0) for p in paths)):
            raise RunError(
                f"No checkpoint in {self.folder} can be read. Start a new run from this one's "
                "best model, with --from."
            )
        for path in damaged:  # Left there, they would count among the newest.
            path.rename(path.with_name(f"damaged-{uuid.uuid4().hex[:4]}-{path.name}"))
        state = state or {"history": []}
        return list(state["history"]), Position(**state.get("position", {}))

    def read_model_spec(self) -> archive.ModelSpec | None:
        """Return the model's class and configuration, if a checkpoint has them."""
        for path in filter(Path.is_file, self._newest_first()):
            with contextlib.suppress(ValueError):  # `restore` names it.
                return archive.read_model_spec(path)
        return None

    def _newest_first(self) -> list[Path]:
        paths = [path for path in self.folder.glob("epoch-*") if _NAME.fullmatch(path.name)]
        return sorted(paths, key=_progress, reverse=True)


def _load(path: Path, model: keras.Model) -> dict[str, Any] | None:
    """Return the rest of the state, or None if the checkpoint is damaged."""
    model.build_optimizer()
    # With no checksum, a folder shows its damage only in the loading.
    faults = (ValueError, OSError, KeyError) if path.is_dir() else ValueError
    try:
        if path.is_dir():
            state = json.loads((path / _STATE).read_bytes())
            archive.load_weights(model, path / "model.weights.h5")
        else:
            state = archive.read_member(path, _STATE)
    except faults as error:
        logger.warning("The checkpoint %s is damaged: %.200s", path, error)
        return None
    if not path.is_dir():
        archive.load_weights(model, path)
    for variable, value in zip(random_state(model), state["random_state"], strict=True):
        variable.assign(value)
    return dict(state)


def _progress(path: Path) -> tuple[int, int]:
    epochs, _, step = path.name.removeprefix("epoch-").removesuffix(".keras").partition("-step-")
    return int(epochs), int(step or 0)


def _delete(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()
