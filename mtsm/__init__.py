"""Image captioning for TensorFlow and Keras.

Each name is imported when it is first used, so `import mtsm` does not load TensorFlow.
"""

import sys

import lazy_loader

__version__ = "0.1.0"

# The names are listed in `__init__.pyi`, where editors and type checkers find them too.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# `import keras, mtsm` is how one registers the classes that `keras.saving.load_model` looks for.
if "keras" in sys.modules and "tensorflow" in sys.modules:
    for _name in ("Captioner", "EpochDecay"):
        __getattr__(_name)
