"""From the padded tensors that a public layer takes to the packed rows that it computes on."""

import functools
from typing import Any

import keras
from keras import ops

from mtsm.layers.base import Tensor
from mtsm.layers.box_geometry import GEOMETRY_WIDTH, embed_geometry
from mtsm.layers.packing import Packing, padding_kept


class PackedLayer(keras.layers.Layer):
    """A layer whose mathematics is in `call_packed`, which mtsm's own models call directly."""

    width: int

    def __init__(self, **kwargs: Any) -> None:
        # Without autocast, the geometry keeps its float32. Each dense layer casts for itself.
        super().__init__(**kwargs | {"autocast": False})
        self.supports_masking = True

    def call(
        self,
        features: Tensor,
        boxes: Tensor | None = None,
        mask: Tensor | None = None,
        training: bool = False,
        features_mask: Tensor | None = None,
        boxes_mask: Tensor | None = None,
    ) -> Tensor:
        """Return (images, regions, width), with zeros at the padding.

        Args:
            features: (images, regions, width).
            boxes: (images, regions, 4), as `[x0, y0, x1, y1]` in any one unit. Or the output of
                `BoxGeometry`, which a stack of layers can share.
            mask: (images, regions), true at real regions.
            training: Whether dropout applies.
            features_mask: Keras fills it in, as after a `Masking` layer.
            boxes_mask: The same for the boxes.
        """
        self.compute_output_shape(features.shape)
        mask = joint_mask(features, mask, features_mask, boxes_mask)
        with padding_kept():  # XLA needs shapes that do not depend on the mask's values.
            packing = Packing(mask)
        # Padding may hold anything, and a NaN would outlast the mask.
        features = ops.where(mask[..., None], ops.cast(features, self.compute_dtype), 0)
        geometry = None if boxes is None else masked_geometry(boxes, mask)
        return packing.unpack(self.call_packed(packing.pack(features), packing, geometry, training))

    def call_packed(
        self, x: Tensor, packing: Packing, geometry: Tensor | None = None, training: bool = False
    ) -> Tensor:
        """Take and return packed rows (tokens, width). `geometry` is Emb(δ)."""
        raise NotImplementedError

    def compute_output_shape(self, features_shape: Any) -> Any:
        if len(features_shape) != 3 or features_shape[-1] != self.width:
            raise ValueError(
                f"{self.name} takes features of (images, regions, {self.width}), and these are "
                f"{tuple(features_shape)}. A FeatureStem projects them to that width."
            )
        return tuple(features_shape)


def joint_mask(features: Tensor, *masks: Tensor | None) -> Tensor:
    """Return (images, regions), true where none of the masks that are given marks padding."""
    given = [ops.cast(mask, "bool") for mask in masks if mask is not None]
    if wrong := [mask.shape for mask in given if len(mask.shape) != 2]:
        raise ValueError(f"A mask is (images, regions), and this one is {tuple(wrong[0])}.")
    return functools.reduce(ops.logical_and, given or [ops.ones_like(features[..., 0], "bool")])


def masked_geometry(boxes: Tensor, mask: Tensor) -> Tensor:
    """Return Emb(δ), which is finite whatever the padding holds, from boxes or from Emb(δ)."""
    if len(boxes.shape) == 4 and boxes.shape[-1] == GEOMETRY_WIDTH:
        is_pair = ops.logical_and(mask[:, :, None], mask[:, None, :])
        return ops.where(is_pair[..., None], ops.cast(boxes, "float32"), 0.0)
    return embed_geometry(boxes, mask)
