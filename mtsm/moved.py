"""The import paths that a release had, and where each module is now."""

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

MOVED = {
    "mtsm.config": "mtsm.settings.groups",
    "mtsm.presets": "mtsm.settings.presets",
    "mtsm.run_folder": "mtsm.runs.folder",
    "mtsm.training.rewards": "mtsm.training.stages.rewards",
    "mtsm.training.schedules": "mtsm.training.engine.schedules",
    "mtsm.training.self_critical_trainer": "mtsm.training.stages.self_critical_trainer",
    "mtsm.training.validation": "mtsm.training.engine.validation",
    # These are packages now. Each forwards the names that it had as a module.
    "mtsm.evaluation": "mtsm.evaluation.scoring",
    "mtsm.images": "mtsm.images.loading",
    "mtsm.runs": "mtsm.runs.saving",
}


class MovedModules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Makes an old path import the very module that the new one does."""

    def find_spec(self, name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:
        return importlib.machinery.ModuleSpec(name, self) if name in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(MOVED[module.__name__])


def forward(package: str) -> Callable[[str], Any]:
    """Return the `__getattr__` of a package that was a module."""

    def attribute(name: str) -> Any:
        # `from package import submodule` asks here first, and must not import the other module.
        if name.startswith("__") or importlib.util.find_spec(f"{package}.{name}"):
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(MOVED[package]), name)

    return attribute
