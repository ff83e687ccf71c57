"""The fastest precision that this machine has instructions for."""

import re
from pathlib import Path

import tensorflow as tf

from mtsm.settings.groups import Precision

_CPU_INFO = Path("/proc/cpuinfo")


def suitable_precision() -> Precision:
    """Return float16 for a GPU, bfloat16 for a processor that has it, and otherwise float32."""
    if tf.config.get_visible_devices("GPU"):
        return "mixed_float16"
    flags = _CPU_INFO.read_text(errors="replace") if _CPU_INFO.exists() else ""
    return "mixed_bfloat16" if re.search(r"\b(avx512|amx)_bf16\b", flags) else "float32"


def resolve_precision(precision: str) -> str:
    """Return the precision that a user's choice stands for."""
    return suitable_precision() if precision == "auto" else precision
