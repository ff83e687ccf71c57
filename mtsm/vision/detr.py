"""DETR (Carion et al., 2020), for inference."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from mtsm.layers.base import Tensor, dense, layer_norm
from mtsm.layers.heads import attend, mask_to_bias, split_heads
from mtsm.vision.backbones.resnet import ResNet
from mtsm.vision.padding import Extent


@keras.saving.register_keras_serializable(package="mtsm")
class Detr(keras.layers.Layer):
    """A detector that gives a class distribution and a box for each of its queries.

    It takes normalised pixels (images, height, width, 3), and their `extent` if they are padded
    with zeros. The padding is masked in every convolution too, and not only in attention as in the
    original, so it changes nothing. It returns float32 `probabilities` (images, queries,
    classes + 1), "no object" last, and `boxes` (images, queries, 4) as centre and size in 0…1.

    Example:

    ```python
    detr = load_detr(Pretrained("facebook/detr-resnet-50", "main"))
    detr(np.zeros((1, 320, 320, 3), "float32"))["boxes"].shape  # (1, 100, 4)
    ```
    """

    def __init__(
        self,
        backbone: ResNet,
        num_classes: int = 91,
        num_queries: int = 100,
        width: int = 256,
        num_heads: int = 8,
        inner_width: int = 2048,
        encoder_layers: int = 6,
        decoder_layers: int = 6,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.backbone = backbone
        self.num_classes, self.num_queries = num_classes, num_queries
        self.width, self.num_heads, self.inner_width = width, num_heads, inner_width
        sizes, policy = (width, num_heads, inner_width), self.dtype_policy
        self.projection = _dense(backbone.width, width, policy)
        self.encoder = [DetrBlock(*sizes, False, dtype=policy) for _ in range(encoder_layers)]
        self.decoder = [DetrBlock(*sizes, True, dtype=policy) for _ in range(decoder_layers)]
        self.norm = layer_norm(width, policy, rank=3)
        self.classifier = _dense(width, num_classes + 1, "float32")
        self.box_head = [
            _dense(width, width, "float32", "relu"),
            _dense(width, width, "float32", "relu"),
            _dense(width, 4, "float32", "sigmoid"),
        ]

    def build(self, input_shape: Any = None) -> None:
        if not self.backbone.built:
            self.backbone.build(input_shape)
        self.queries = self.add_weight(shape=(self.num_queries, self.width), initializer="zeros")

    def call(self, pixels: Tensor, extent: Extent | None = None) -> dict[str, Tensor]:
        grid = self.projection(self.backbone(pixels, extent=extent))
        extent = extent.strided(self.backbone.stride) if extent else Extent.of(grid)
        images, rows, columns, _ = ops.shape(grid)
        memory = ops.reshape(grid, (images, rows * columns, self.width))
        positions = ops.cast(grid_positions(rows, columns, self.width, extent), self.compute_dtype)
        is_real = ops.reshape(extent.mask(grid), (images, rows * columns))
        for block in self.encoder:
            memory = block(memory, positions, is_real)

        x = ops.zeros((images, self.num_queries, self.width), self.compute_dtype)
        queries = ops.expand_dims(self.queries, 0)
        for block in self.decoder:
            x = block(x, queries, is_real, memory + positions, memory)
        x = boxes = self.norm(x)
        for layer in self.box_head:
            boxes = layer(boxes)
        return {"probabilities": ops.softmax(self.classifier(x)), "boxes": boxes}

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "backbone": keras.layers.serialize(self.backbone),
            "num_classes": self.num_classes,
            "num_queries": self.num_queries,
            "width": self.width,
            "num_heads": self.num_heads,
            "inner_width": self.inner_width,
            "encoder_layers": len(self.encoder),
            "decoder_layers": len(self.decoder),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Detr":
        return cls(**config | {"backbone": keras.layers.deserialize(config["backbone"])})


class DetrBlock(keras.layers.Layer):
    """An encoder block, or with `cross_attends` a decoder block. Values get no positions."""

    def __init__(
        self, width: int, num_heads: int, inner_width: int, cross_attends: bool, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        policy = self.dtype_policy
        self.self_attention = DetrAttention(width, num_heads, dtype=policy)
        self.cross_attention = (
            DetrAttention(width, num_heads, dtype=policy) if cross_attends else None
        )
        self.inner = _dense(width, inner_width, policy, "relu")
        self.outer = _dense(inner_width, width, policy)
        self.norm = layer_norm(width, policy, rank=3)
        self.built = True

    def call(
        self,
        x: Tensor,
        positions: Tensor,
        is_real: Tensor,
        keys: Tensor | None = None,
        values: Tensor | None = None,
    ) -> Tensor:
        """`is_real` (images, cells) marks the grid's cells: `x` itself, or else the `keys`."""
        placed = x + positions
        if self.cross_attention is None:
            x = self.self_attention(x, placed, placed, x, is_real)
        else:
            x = self.self_attention(x, placed, placed, x)
            x = self.cross_attention(x, x + positions, keys, values, is_real)
        return self.norm(x + self.outer(self.inner(x)))


class DetrAttention(keras.layers.Layer):
    """Attention with its residual sum and normalisation."""

    def __init__(self, width: int, num_heads: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_heads = num_heads
        self.query, self.key, self.value, self.combine = (
            _dense(width, width, self.dtype_policy) for _ in range(4)
        )
        self.norm = layer_norm(width, self.dtype_policy, rank=3)
        self.built = True

    def call(
        self,
        x: Tensor,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        is_real: Tensor | None = None,
    ) -> Tensor:
        projected = self.query(queries), self.key(keys), self.value(values)
        query, key, value = (split_heads(part, self.num_heads) for part in projected)
        bias = None if is_real is None else mask_to_bias(ops.expand_dims(is_real, (1, 2)))
        mixed = attend(query, key, value, bias)
        return self.norm(x + self.combine(mixed))


def grid_positions(rows: Tensor, columns: Tensor, width: int, extent: Extent) -> Tensor:
    """Return DETR's sine code of each cell, (images, rows × columns, width), rows' half first."""
    half, images = width // 2, ops.shape(extent.rows)[0]
    wavelengths = (10000.0 ** (np.arange(0, half, 2) / half)).astype("float32")

    def encode(count: Tensor, real: Tensor) -> Tensor:
        # The checkpoint was trained with this epsilon, and a rare query magnifies it 1,000 times.
        total = ops.cast(real, "float32")[:, None] + 1e-6
        coordinates = ops.cast(ops.arange(1, count + 1), "float32") / total
        angles = ops.expand_dims(coordinates * (2 * math.pi), -1) / wavelengths
        code = ops.stack([ops.sin(angles), ops.cos(angles)], axis=-1)
        return ops.reshape(code, (images, count, half))

    shape = (images, rows, columns, half)
    by_row = ops.broadcast_to(ops.expand_dims(encode(rows, extent.rows), 2), shape)
    by_column = ops.broadcast_to(ops.expand_dims(encode(columns, extent.columns), 1), shape)
    code = ops.concatenate([by_row, by_column], axis=-1)
    return ops.reshape(code, (images, rows * columns, width))


def _dense(inputs: int, units: int, dtype: Any, activation: str | None = None) -> keras.Layer:
    return dense(inputs, units, dtype, activation=activation, kernel_initializer="zeros")
