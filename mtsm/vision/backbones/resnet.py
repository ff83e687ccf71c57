"""ResNet with bottleneck blocks, for inference."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import keras
import numpy as np
from keras import ops

from mtsm.layers.base import Tensor
from mtsm.utils.pretrained import Pretrained
from mtsm.vision.backbones.backbone import Backbone
from mtsm.vision.padding import Extent, zero_padding

_BATCH_NORM_EPSILON = 1e-5

Unit = tuple[str, str]  # The checkpoint's names of a convolution and of its batch normalisation.
BlockNames = Callable[[int, int], list[Unit]]  # A block's three units, then its shortcut.
Network = TypeVar("Network", bound="ResNet")


@keras.saving.register_keras_serializable(package="mtsm")
class ResNet(Backbone):
    """ResNet v1.5, with batch normalisation folded into each convolution's kernel and bias.

    Args:
        depths: Blocks in each stage.
        widths: Output channels of each stage.
        stem_width: Channels of the first convolution.

    Example:

    ```python
    ResNet()(np.zeros((1, 224, 224, 3), "float32")).shape  # (1, 7, 7, 2048)
    ```
    """

    model_type = "resnet"

    def __init__(
        self,
        depths: Sequence[int] = (3, 4, 6, 3),
        widths: Sequence[int] = (256, 512, 1024, 2048),
        stem_width: int = 64,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.width = widths[-1]
        self.stem = _convolution(stem_width, 7, 2, "relu", self.dtype_policy)
        self.blocks = [
            Bottleneck(width, 2 if stage and not index else 1, dtype=self.dtype_policy)
            for stage, (depth, width) in enumerate(zip(depths, widths, strict=True))
            for index in range(depth)
        ]

    @classmethod
    def from_pretrained(cls, pretrained: Pretrained, dtype: Any = "float32") -> Self:
        """Return the backbone of a checkpoint in transformers' ResNet layout."""
        pretrained.require(model_type="resnet", layer_type="bottleneck", hidden_act="relu")
        pretrained.require(downsample_in_first_stage=False, downsample_in_bottleneck=False)

        def unit(prefix: str) -> Unit:
            return f"resnet.{prefix}.convolution", f"resnet.{prefix}.normalization"

        def block_names(stage: int, index: int) -> list[Unit]:
            parts = ("layer.0", "layer.1", "layer.2", "shortcut")
            return [unit(f"encoder.stages.{stage}.layers.{index}.{part}") for part in parts]

        return load_resnet(cls, pretrained, unit("embedder.embedder"), block_names, dtype)

    def build(self, input_shape: Any = None) -> None:
        self.stem.build((None, None, None, 3))
        channels = self.stem.filters
        for block in self.blocks:
            block.build((None, None, None, channels))
            channels = block.width

    def call(self, pixels: Tensor, extent: Extent | None = None) -> Tensor:
        """With `extent`, the pixels beyond it are zeros that have no effect on the real cells."""
        x, extent = self.stem(_pad(pixels, 3)), extent and extent.strided(2)
        x = ops.max_pool(_pad(zero_padding(x, extent), 1), 3, 2, data_format="channels_last")
        extent = extent and extent.strided(2)
        for block in self.blocks:
            x, extent = block(x, extent=extent), extent and extent.strided(block.stride)
        return x  # (images, height / 32, width / 32, channels)

    @property
    def stride(self) -> int:
        """The pixels from one cell of the feature map to the next."""
        return 4 * math.prod(block.stride for block in self.blocks)

    def describe(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        feature_map = ops.cast(self(pixels), "float32")
        return ops.mean(feature_map, axis=(1, 2)), feature_map


class Bottleneck(keras.layers.Layer):
    """A residual block that strides in its 3×3 convolution."""

    def __init__(self, width: int, stride: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width, self.stride = width, stride
        self.reduce = _convolution(width // 4, 1, 1, "relu", self.dtype_policy)
        self.spatial = _convolution(width // 4, 3, stride, "relu", self.dtype_policy)
        # Names decide whether TensorFlow fuses the sum with this or the shortcut, and so how
        # 16 bits round. Keras's own would depend on how many layers the process had built.
        self.expand = _convolution(width, 1, 1, None, self.dtype_policy, "expand")
        self.shortcut: keras.layers.Conv2D | None = None

    def build(self, input_shape: Any) -> None:
        inner_shape = (None, None, None, self.width // 4)
        self.reduce.build(input_shape)
        self.spatial.build(inner_shape)
        self.expand.build(inner_shape)
        if self.stride != 1 or input_shape[-1] != self.width:
            policy = self.dtype_policy
            self.shortcut = _convolution(self.width, 1, self.stride, None, policy, "shortcut")
            self.shortcut.build(input_shape)

    def call(self, x: Tensor, extent: Extent | None = None) -> Tensor:
        y = zero_padding(self.reduce(x), extent)
        y = self.expand(self.spatial(y if self.stride == 1 else _pad(y, 1)))
        return ops.relu(y + (x if self.shortcut is None else self.shortcut(x)))


def load_resnet(
    network: type[Network], pretrained: Pretrained, stem: Unit, block_names: BlockNames, dtype: Any
) -> Network:
    """Return a ResNet from a checkpoint, whatever names its layout gives the convolutions."""

    def has_block(stage: int, index: int) -> bool:
        return f"{block_names(stage, index)[0][0]}.weight" in pretrained

    def channels(unit: Unit) -> int:
        return len(pretrained[f"{unit[1]}.weight"])

    # DETR's configuration only names its backbone, so the sizes are read off the weights.
    stages = range(next(s for s in itertools.count() if not has_block(s, 0)))
    depths = [next(i for i in itertools.count() if not has_block(s, i)) for s in stages]
    names = [block_names(stage, index) for stage in stages for index in range(depths[stage])]
    widths = [channels(block_names(stage, 0)[2]) for stage in stages]
    resnet = network(depths, widths, channels(stem), dtype=dtype)
    resnet.build(None)
    resnet.stem.set_weights(_fold(pretrained, stem))
    for block, units in zip(resnet.blocks, names, strict=True):
        layers = block.reduce, block.spatial, block.expand, block.shortcut
        for layer, unit in zip(layers, units, strict=True):
            if layer is not None:
                layer.set_weights(_fold(pretrained, unit))
    return resnet


def _fold(pretrained: Pretrained, unit: Unit) -> list[np.ndarray]:
    """Return the kernel and bias that do a convolution and its normalisation in one."""
    convolution, norm = unit
    variance = pretrained[f"{norm}.running_var"]
    scale = pretrained[f"{norm}.weight"] * (1 / np.sqrt(variance + _BATCH_NORM_EPSILON))
    kernel = pretrained[f"{convolution}.weight"].transpose(2, 3, 1, 0) * scale
    return [kernel, pretrained[f"{norm}.bias"] - pretrained[f"{norm}.running_mean"] * scale]


def _convolution(
    filters: int,
    size: int,
    stride: int,
    activation: str | None,
    dtype: keras.DTypePolicy,
    name: str | None = None,
) -> keras.layers.Conv2D:
    return keras.layers.Conv2D(
        filters,
        size,
        strides=stride,
        padding="same" if stride == 1 else "valid",
        activation=activation,
        data_format="channels_last",
        kernel_initializer="zeros",  # Drawing random values would only slow the start.
        dtype=dtype,
        name=name,
    )


def _pad(x: Tensor, size: int) -> Tensor:
    # With a stride, "same" pads the end alone; the weights were trained with both sides padded.
    return ops.pad(x, ((0, 0), (size, size), (size, size), (0, 0)))
