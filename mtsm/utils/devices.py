"""Saying which devices TensorFlow will use, and what stands in the way of a GPU."""

import ctypes.util
import importlib.metadata
import logging
import os
import sys
from pathlib import Path
from typing import Any

from mtsm.utils.stderr import stderr_silenced

_DRIVERS_GPUS = Path("/proc/driver/nvidia/gpus")
_WSL_DRIVER = Path("/usr/lib/wsl/lib/libcuda.so")
# Compute capabilities.
_TURING, _AMPERE, _BLACKWELL = (7, 5), (8, 0), (10, 0)
_FIRST_CUDNN_WITHOUT_PASCAL = (9, 11)

logger = logging.getLogger(__name__)


def log_devices() -> None:
    """Name each GPU in use, or the CPU. It does not start TensorFlow's runtime."""
    import tensorflow as tf

    gpus = tf.config.get_visible_devices("GPU")
    for index, gpu in enumerate(gpus):
        _log_gpu(index, tf.config.experimental.get_device_details(gpu))
    if gpus:
        return
    if _has_visible_gpu():
        logger.warning(
            "This machine has an NVIDIA GPU, but TensorFlow cannot use it, so the CPU does the "
            'work. Install the extra `gpu` (pip install ".[gpu]" in a clone). With '
            "TF_CPP_MIN_LOG_LEVEL=0, TensorFlow says what it lacks."
        )
    else:
        logger.info("Running on the CPU.")


def has_usable_gpu() -> bool:
    """Say whether TensorFlow has a GPU. It takes seconds to ask, so that is left to the last."""
    may_have = _has_visible_gpu() and (_cudnn_version() or ctypes.util.find_library("cudnn"))
    if not (may_have or sys.modules.get("tensorflow")):
        return False
    import tensorflow as tf

    return bool(tf.config.get_visible_devices("GPU"))


def skip_cuda_error() -> None:
    """Without a driver, let an imported TensorFlow look for GPUs now, and fail in silence."""
    if not _has_nvidia_gpu():
        with stderr_silenced():
            sys.modules["tensorflow"].config.list_physical_devices()


def _has_visible_gpu() -> bool:
    return _has_nvidia_gpu() and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")


def _has_nvidia_gpu() -> bool:
    return any(_DRIVERS_GPUS.glob("*")) or _WSL_DRIVER.exists()


def _log_gpu(index: int, details: dict[str, Any]) -> None:
    name, capability = details.get("device_name", "unnamed"), details.get("compute_capability")
    has_tf32 = (
        capability and capability >= _AMPERE and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"
    )
    note = " Its float32 products are rounded to TF32." if has_tf32 else ""
    logger.info("Running on GPU %d, %s.%s", index, name, note)
    if capability and capability >= _BLACKWELL:
        logger.warning("TensorFlow 2.20 has no kernels for the %s, and is known to fail.", name)
    elif capability and capability < _TURING and _cudnn_version() >= _FIRST_CUDNN_WITHOUT_PASCAL:
        logger.warning('This cuDNN cannot run the %s. pip install "nvidia-cudnn-cu12<9.11".', name)


def _cudnn_version() -> tuple[int, ...]:
    try:
        return tuple(map(int, importlib.metadata.version("nvidia-cudnn-cu12").split(".")[:2]))
    except importlib.metadata.PackageNotFoundError:
        return ()
