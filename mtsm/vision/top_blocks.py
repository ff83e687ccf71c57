"""The top blocks of a backbone, as a part of a model that trains them."""

import functools
import types
from typing import Any

import keras
import numpy as np
from keras import ops

from mtsm.errors import SettingsError
from mtsm.layers.base import Tensor
from mtsm.settings.groups import FeatureSettings
from mtsm.utils.pretrained import Pretrained
from mtsm.vision.backbones.backbone import Backbone, load_backbone
from mtsm.vision.backbones.vit import VitBackbone
from mtsm.vision.layout import WHOLE_IMAGE_ID, regions_without_boxes
from mtsm.vision.pooling import pool_boxes

_PRESETS = "Use --preset mtsm-fast, mtsm-best or mtsm-siglip."


class TopBlocks(keras.layers.Layer):
    """Takes the tokens below the trained blocks, and returns the regions that the settings ask for.

    Each weight is the pretrained one plus `rate_factor` times a trained change. Adam's steps do not
    depend on a gradient's scale, so that multiplies its rate, in both stages and in `model.fit`;
    and weight decay pulls towards the pretrained weight, not towards zero.

    Args:
        settings: The `features` group, with `trained_layers`.
        rate_factor: The blocks' learning rate, as a fraction of the optimiser's.
    """

    def __init__(self, settings: FeatureSettings, rate_factor: float, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.settings, self.rate_factor = settings, rate_factor
        # In bfloat16 a backbone keeps 16-bit weights, in which small changes would be lost.
        precision = "mixed_float16" if self.compute_dtype == "float16" else "float32"
        backbone = _load(settings, precision)
        # In a namespace, so that Keras neither trains, copies nor saves the whole backbone.
        self._shared = types.SimpleNamespace(backbone=backbone)
        self.changes = [
            self.add_weight(weight.shape, "zeros", autocast=False)
            for weight in backbone.trainable_block_weights(settings.trained_layers)
        ]
        self.side = token_layout(settings, backbone).grid
        self.num_tokens = backbone.class_tokens + self.side**2
        self.built = True

    def call(self, tokens: Tensor) -> dict[str, Tensor]:
        """Return `features`, `boxes` and `region_mask` for (images, tokens, width)."""
        backbone, top = self._shared.backbone, self.settings.trained_layers
        # Padding for XLA may follow the tokens. Too few of them fail here.
        shape = ops.shape(tokens)[0], self.num_tokens, backbone.width
        tokens = ops.reshape(ops.cast(tokens[:, : self.num_tokens], "float32"), shape)
        pairs = zip(backbone.trainable_block_weights(top), self.changes, strict=True)
        values = [(weight, weight.value + self.rate_factor * change) for weight, change in pairs]
        with keras.StatelessScope(values):
            tokens = backbone.trainable_blocks(tokens, top)
        return self._pooled(*backbone.describe_tokens(tokens, self.side, self.side))

    def spread(self, weights: Tensor) -> Tensor:
        """Take attention to the regions, (…, regions), and return it as attention to the tokens."""
        first, tokens = self._shared.backbone.class_tokens, np.eye(self.num_tokens, dtype="float32")
        whole = tokens[:1] if first else tokens.mean(axis=0, keepdims=True)
        shares = self._pooled(whole, tokens[first:].reshape(1, self.side, self.side, -1))
        return ops.matmul(ops.cast(weights, "float32"), shares["features"][0])

    def _pooled(self, whole: Tensor, feature_map: Tensor) -> dict[str, Tensor]:
        regions = regions_without_boxes(ops.shape(whole)[0], self.settings)
        boxes, is_whole = regions["boxes"], regions["labels"] == WHOLE_IMAGE_ID
        features = ops.where(is_whole[..., None], whole[:, None], pool_boxes(feature_map, boxes))
        return {"features": features, "boxes": boxes, "region_mask": ops.ones_like(is_whole)}


def require_tunable(settings: FeatureSettings, backbone: Backbone | None = None) -> None:
    """Raise unless the top blocks can be trained. Without the backbone, only settings are read."""
    if settings.imported:
        reason = "imported features come with no backbone to train. Train on the images."
    elif settings.boxes:
        reason = f"each of DETR's boxes would need a backward pass of its own. {_PRESETS}"
    elif backbone is None:
        return
    elif not isinstance(backbone, VitBackbone):
        reason = f"{settings.backbone} cannot be cut between its blocks. {_PRESETS}"
    elif settings.trained_layers > len(backbone.blocks):
        reason = f"{settings.backbone} has only {len(backbone.blocks)} blocks."
    else:
        return
    raise SettingsError(f"train.backbone_layers cannot be {settings.trained_layers}: {reason}")


def token_layout(settings: FeatureSettings, backbone: Any) -> FeatureSettings:
    """Return the settings whose regions are the backbone's tokens, one for one."""
    grid, has_class_token = settings.image_size // backbone.patch_size, bool(backbone.class_tokens)
    layout = {"grid": grid, "whole_image": has_class_token, "max_regions": None}
    return settings.model_copy(update=layout)


def _load(settings: FeatureSettings, precision: str) -> VitBackbone:
    require_tunable(settings)
    source = settings.backbone, settings.backbone_revision
    backbone = _load_once(*source, precision, Pretrained(*source).folder_digest())
    require_tunable(settings, backbone)
    assert isinstance(backbone, VitBackbone)
    return backbone


@functools.lru_cache(maxsize=2)  # Training copies its model for every save.
def _load_once(name: str, revision: str, precision: str, digest: str) -> Backbone:
    return load_backbone(Pretrained(name, revision), precision)
