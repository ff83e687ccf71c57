"""All that a run needs to go on as if it had never stopped."""

import json
import logging
import shutil
from pathlib import Path

import keras

from mtsm.errors import RunError
from mtsm.files import atomic_path, write_json
from mtsm.runs import Record

_WEIGHTS = "model.weights.h5"  # With the optimiser's variables, and so the schedule's step.
_STATE = "state.json"
_KEPT = 2

logger = logging.getLogger(__name__)


class Checkpoints:
    """A folder with the last few epochs' checkpoints, each in a folder of its own."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def exist(self) -> bool:
        """Say whether there is one to go on from."""
        return bool(self._newest_first())

    def save(self, model: keras.Model, history: list[Record]) -> None:
        """Write the state after the last epoch of `history`, and drop old checkpoints."""
        state = {
            "history": history,
            "random_state": [variable.numpy().tolist() for variable in _random_state(model)],
        }
        path = self.folder / f"epoch-{len(history):05d}"
        shutil.rmtree(path, ignore_errors=True)  # A damaged one, whose epoch has been redone.
        with atomic_path(path) as scratch:
            write_json(scratch / _STATE, state)
            model.save_weights(scratch / _WEIGHTS)
        for old in self._newest_first()[_KEPT:]:
            shutil.rmtree(old)

    def restore(self, model: keras.Model) -> list[Record]:
        """Load the newest readable checkpoint into a compiled model, and return its history."""
        paths = self._newest_first()
        for path in paths:
            try:
                return self._load(path, model)
            except (OSError, ValueError, KeyError) as error:
                logger.warning("The checkpoint %s is damaged: %.200s", path, error)
        if paths:
            raise RunError(f"No checkpoint in {self.folder} can be read. Start a new run.")
        return []

    def _load(self, path: Path, model: keras.Model) -> list[Record]:
        state = json.loads((path / _STATE).read_text(encoding="utf-8"))
        model.build_optimizer()
        model.load_weights(path / _WEIGHTS)
        for variable, value in zip(_random_state(model), state["random_state"], strict=True):
            variable.assign(value)
        return list(state["history"])

    def _newest_first(self) -> list[Path]:
        return sorted(self.folder.glob("epoch-*"), reverse=True)


def _random_state(model: keras.Model) -> list[keras.Variable]:
    """Return the dropout layers' counters, which Keras does not save."""
    weights = set(map(id, model.weights))
    return [variable for variable in model.variables if id(variable) not in weights]
