"""Image captioning for TensorFlow and Keras.

Each name is imported when it is first used, so `import mtsm` does not load TensorFlow.
"""

import os
import platform
import sys

import lazy_loader

__version__ = "0.1.0"

# Without a GPU, TensorFlow logs CUDA errors that are none. Real ones still arrive as exceptions.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# TensorFlow turns oneDNN on for Intel's newer processors alone, though AMD's gain too.
if (sys.platform, platform.machine()) == ("linux", "x86_64"):
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

# The names are listed in `__init__.pyi`, where editors and type checkers find them too.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# `import keras, mtsm` is how one registers the classes that `keras.saving.load_model` looks for.
if "keras" in sys.modules and "tensorflow" in sys.modules:
    from mtsm.utils.devices import skip_cuda_error

    skip_cuda_error()  # TensorFlow has read its log level already.
    __getattr__("layers")
