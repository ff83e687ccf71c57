"""Image captioning for TensorFlow and Keras.

Each name is imported when it is first used, so `import mtsm` does not load TensorFlow.
"""

import importlib
import sys
from typing import Any

import lazy_loader

from mtsm.moved import MOVED, MovedModules

__version__ = "0.1.0"

# The names are listed in `__init__.pyi`, where editors and type checkers find them too.
_public_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    if (module := f"{__name__}.{name}") in MOVED:
        return importlib.import_module(module)
    return _public_name(name)


sys.meta_path.append(MovedModules())  # Last, so that it never hides a real module.

# `import keras, mtsm` is how one registers the classes that `keras.saving.load_model` looks for.
if "keras" in sys.modules and "tensorflow" in sys.modules:
    for _name in ("Captioner", "EpochDecay", "TunedCaptioner"):
        __getattr__(_name)
