"""The layers that the `model` settings stand for.

Hidden widths follow `inner_width`, so that two settings shrink any variant. At 2048 they are the
FC paper's.
"""

from collections.abc import Callable
from typing import Any

import keras

from mtsm.config import ModelSettings
from mtsm.layers.base import layer_norm
from mtsm.layers.decoder_block import DecoderBlock
from mtsm.layers.encoder_block import EncoderBlock
from mtsm.layers.feature_stem import FeatureStem
from mtsm.layers.fully_connected import FullyConnected
from mtsm.layers.geometric_attention import GeometricAttention
from mtsm.layers.self_attention import SelfAttention


def stem(settings: ModelSettings, dtype: Any) -> FeatureStem:
    """Return what brings the features to the model's width."""
    inner = settings.inner_width
    hidden_widths = {"deep": [2 * inner], "autoencoder": [max(inner // 2, 1), inner]}
    return FeatureStem(
        settings.feature_width,
        settings.width,
        settings.feature_norm,
        settings.feature_dropout,
        hidden_widths.get(settings.stem, ()),
        relu=settings.stem != "linear",
        dtype=dtype,
    )


def encoder_blocks(settings: ModelSettings, dtype: Any) -> list[EncoderBlock]:
    """Return the encoder's layers, lowest first."""
    kind, blocks = settings.encoder_mixer, []
    for index in range(settings.encoder_layers):
        is_the_stem = index == 0 and kind == "fully_connected"
        mixer = None if is_the_stem else _mixer(kind, settings, dtype, causal=False)
        blocks.append(EncoderBlock(mixer, **_block(settings), dtype=dtype))
    return blocks


def decoder_blocks(settings: ModelSettings, dtype: Any) -> list[DecoderBlock]:
    """Return the decoder's layers, lowest first. The top `linked_layers` attend to the regions."""
    count = settings.decoder_layers
    return [
        DecoderBlock(
            _mixer(settings.decoder_mixer, settings, dtype, causal=settings.look_ahead_mask),
            settings.num_heads,
            linked=index >= count - (settings.linked_layers or count),
            **_block(settings),
            dtype=dtype,
        )
        for index in range(count)
    ]


def attended_layers(settings: ModelSettings) -> list[int]:
    """Return the encoder layer, from 1, that each decoder layer attends to. 0 is the stem."""
    top, count = settings.encoder_layers, settings.decoder_layers
    if settings.cross_attention == "last":
        return [top] * count
    # Pairs are made from the top, and what is left of a deeper decoder shares the first layer.
    return [max(top - depth, min(top, 1)) for depth in reversed(range(count))]


def final_norm(settings: ModelSettings, dtype: Any) -> keras.Layer:
    """Return what follows the blocks. With normalisation first, their sums have had none."""
    if settings.norm_first:
        return layer_norm(settings.width, dtype)
    return keras.layers.Identity(dtype=dtype)


def _mixer(kind: str, settings: ModelSettings, dtype: Any, causal: bool) -> keras.Layer:
    width, heads = settings.width, settings.num_heads
    makers: dict[str, Callable[[], keras.Layer]] = {
        "geometric": lambda: GeometricAttention(width, heads, dtype=dtype),
        "attention": lambda: SelfAttention(width, heads, causal, dtype=dtype),
        "fully_connected": lambda: FullyConnected(width, dtype=dtype),
        "deep": lambda: FullyConnected(width, [settings.inner_width] * 3, dtype=dtype),
    }
    return makers[kind]()


def _block(settings: ModelSettings) -> dict[str, Any]:
    return settings.model_dump(include={"width", "inner_width", "dropout", "norm_first"})
