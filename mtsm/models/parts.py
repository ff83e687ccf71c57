"""What the papers' encoder and decoder are both made of.

Hidden widths follow `inner_width`, so that two settings shrink any variant. At 2048 they are the
FC paper's.
"""

from collections.abc import Callable
from typing import Any

import keras

from mtsm.layers.base import layer_norm
from mtsm.layers.fully_connected import FullyConnected
from mtsm.layers.geometric_attention import GeometricAttention
from mtsm.layers.self_attention import SelfAttention
from mtsm.settings.groups import ModelSettings


def make_mixer(kind: str, settings: ModelSettings, dtype: Any, causal: bool = False) -> keras.Layer:
    """Return a block's first sub-module."""
    width, heads = settings.width, settings.num_heads
    makers: dict[str, Callable[[], keras.Layer]] = {
        "geometric": lambda: GeometricAttention(width, heads, dtype=dtype),
        "attention": lambda: SelfAttention(width, heads, causal, dtype=dtype),
        "fully_connected": lambda: FullyConnected(width, dtype=dtype),
        "deep": lambda: FullyConnected(width, [settings.inner_width] * 3, dtype=dtype),
    }
    return makers[kind]()


def block_arguments(settings: ModelSettings, dtype: Any) -> dict[str, Any]:
    """Return the arguments that every block takes."""
    sizes = settings.model_dump(include={"width", "inner_width", "dropout", "norm_first"})
    return sizes | {"dtype": dtype}


def final_norm(settings: ModelSettings, dtype: Any) -> keras.Layer:
    """Return the layer after the blocks. Pre-norm blocks leave their output unnormalised."""
    if settings.norm_first:
        return layer_norm(settings.width, dtype)
    return keras.layers.Identity(dtype=dtype)
