"""DINOv2 (Oquab et al., 2023), for inference."""

from typing import Any, Self

import keras
import numpy as np
from keras import ops

from mtsm.layers.base import Tensor
from mtsm.utils.pretrained import Pretrained
from mtsm.vision.backbones.vit import (
    VitBackbone,
    VitBlock,
    dense_layer,
    to_patches,
)
from mtsm.vision.backbones.vit_weights import EPSILON, after_norm, patch_kernel, weight_and_bias

_CUBIC = -0.75  # PyTorch's bicubic kernel. TensorFlow's has -0.5, which gives other positions.


@keras.saving.register_keras_serializable(package="mtsm")
class Dinov2(VitBackbone):
    """A vision transformer, with its layer scales and normalisation gains folded into its kernels.

    It takes normalised pixels (images, height, width, 3), with sides that are multiples of
    `patch_size`, and returns float32 tokens: the class token, then the patches row by row.

    Args:
        width: Of a token.
        num_layers: Blocks.
        num_heads: Must divide `width`.
        inner_width: Of the feed-forward layers.
        patch_size: In pixels.
        table_size: Patches along a side of the learnt positions, which are resampled to the image.

    Example:

    ```python
    Dinov2()(np.zeros((1, 224, 224, 3), "float32")).shape  # (1, 257, 384)
    ```
    """

    model_type = "dinov2"
    class_tokens = 1

    def __init__(
        self,
        width: int = 384,
        num_layers: int = 12,
        num_heads: int = 6,
        inner_width: int = 1536,
        patch_size: int = 14,
        table_size: int = 37,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.width, self.patch_size, self.table_size = width, patch_size, table_size
        self.projection = dense_layer(3 * patch_size**2, width, self.dtype_policy)
        self.blocks = [
            Dinov2Block(width, num_heads, inner_width, "gelu", dtype=self.dtype_policy)
            for _ in range(num_layers)
        ]
        self.class_token = self.add_weight((width,), "zeros", autocast=False)
        self.positions = self.add_weight((table_size, table_size, width), "zeros", autocast=False)
        self.gain = self.add_weight((width,), "ones", autocast=False)
        self.bias = self.add_weight((width,), "zeros", autocast=False)
        self.built = True

    @classmethod
    def from_pretrained(cls, pretrained: Pretrained, dtype: Any = "float32") -> Self:
        """Return the backbone of a checkpoint in transformers' DINOv2 layout."""
        pretrained.require(model_type="dinov2", hidden_act="gelu", use_swiglu_ffn=False)
        pretrained.require(layer_norm_eps=EPSILON)
        config = pretrained.config
        width, side = config["hidden_size"], config["image_size"] // config["patch_size"]
        network = cls(
            width,
            num_layers=config["num_hidden_layers"],
            num_heads=config["num_attention_heads"],
            inner_width=width * config["mlp_ratio"],
            patch_size=config["patch_size"],
            table_size=side,
            dtype=dtype,
        )
        _load_weights(network, pretrained)
        return network

    def embed(self, pixels: Tensor) -> Tensor:
        images, size = ops.shape(pixels)[0], self.patch_size
        rows, columns = (side // size for side in ops.shape(pixels)[1:3])
        patches = to_patches(pixels, size)
        x = ops.reshape(self.projection(patches), (images, rows * columns, self.width))
        x = ops.cast(x, "float32") + self._positions(rows, columns)
        first = ops.broadcast_to(ops.reshape(self.class_token, (1, 1, -1)), (images, 1, self.width))
        return ops.concatenate([first, x], axis=1)

    def finish(self, tokens: Tensor) -> Tensor:
        return tokens[:, 0]

    def _positions(self, rows: Tensor, columns: Tensor) -> Tensor:
        size = self.table_size
        by_row = ops.matmul(_bicubic(size, rows), ops.reshape(self.positions, (size, -1)))
        table = ops.matmul(_bicubic(size, columns), ops.reshape(by_row, (rows, size, self.width)))
        return ops.reshape(table, (1, rows * columns, self.width))


class Dinov2Block(VitBlock):
    """Keras keys saved weights by this name."""


def _load_weights(network: Dinov2, pretrained: Pretrained) -> None:
    width, side = network.width, network.table_size

    def before_scale(name: str, scale: str) -> list[np.ndarray]:
        return [
            part.T * pretrained[f"{scale}.lambda1"] for part in weight_and_bias(pretrained, name)
        ]

    network.projection.set_weights(
        patch_kernel(pretrained, "embeddings.patch_embeddings.projection")
    )
    positions = pretrained["embeddings.position_embeddings"][0]
    network.class_token.assign(pretrained["embeddings.cls_token"][0, 0] + positions[0])
    network.positions.assign(positions[1:].reshape(side, side, width))
    network.gain.assign(pretrained["layernorm.weight"])
    network.bias.assign(pretrained["layernorm.bias"])
    for index, block in enumerate(network.blocks):
        at = f"encoder.layer.{index}"
        parts = [f"{at}.attention.attention.{part}" for part in ("query", "key", "value")]
        block.query_key_value.set_weights(after_norm(pretrained, f"{at}.norm1", *parts))
        block.combine.set_weights(
            before_scale(f"{at}.attention.output.dense", f"{at}.layer_scale1")
        )
        block.inner.set_weights(after_norm(pretrained, f"{at}.norm2", f"{at}.mlp.fc1"))
        block.outer.set_weights(before_scale(f"{at}.mlp.fc2", f"{at}.layer_scale2"))


def _bicubic(size: int, new_size: Tensor) -> Tensor:
    """Return the matrix (new_size, size) that resamples an axis as PyTorch's `interpolate` does."""
    centres = ops.cast(ops.arange(new_size), "float32") + 0.5
    centres = centres * (size / ops.cast(new_size, "float32")) - 0.5
    taps = ops.floor(centres)[:, None] + ops.arange(-1, 3, dtype="float32")  # (new_size, 4)
    distance = ops.abs(taps - centres[:, None])
    inner = ((_CUBIC + 2) * distance - (_CUBIC + 3)) * distance * distance + 1
    outer = (((distance - 5) * distance + 8) * distance - 4) * _CUBIC
    sources = ops.one_hot(ops.cast(ops.clip(taps, 0, size - 1), "int32"), size, dtype="float32")
    return ops.sum(ops.where(distance <= 1, inner, outer)[..., None] * sources, axis=1)
