"""SmolVLM's vision tower, which is a SigLIP, and its connector to the language model."""

from collections.abc import Mapping
from typing import Any, Self

import keras
from keras import ops

from mtsm.errors import SettingsError
from mtsm.layers.base import Tensor
from mtsm.layers.heads import attend
from mtsm.layers.token_merging import Groups, merge_tokens
from mtsm.utils.pretrained import Pretrained
from mtsm.vision.backbones.backbone import Backbone
from mtsm.vision.backbones.siglip import embed_patches, tanh_gelu
from mtsm.vision.backbones.vit import (
    VitBlock,
    dense_layer,
    set_named_weights,
    standardize,
    to_patches,
)
from mtsm.vision.backbones.vit_weights import smolvlm_weights, tower_config


@keras.saving.register_keras_serializable(package="mtsm")
class SmolVlmTower(Backbone):
    """Turns a square image into the tokens that SmolVLM's language model reads.

    It takes normalised pixels (images, `image_size`, `image_size`, 3), and returns float32 tokens
    (images, side, side, width), where each stands for `shuffle` × `shuffle` patches.

    Args:
        width: The language model's.
        tower_width, num_layers, num_heads, inner_width: Of the vision transformer.
        image_size, patch_size: In pixels.
        shuffle: The connector's pixel shuffle.

    Example:

    ```python
    SmolVlmTower()(np.zeros((1, 512, 512, 3), "float32")).shape  # (1, 8, 8, 576)
    ```
    """

    model_type = "idefics3"
    mean = deviation = (0.5, 0.5, 0.5)

    def __init__(
        self,
        width: int = 576,
        tower_width: int = 768,
        num_layers: int = 12,
        num_heads: int = 12,
        inner_width: int = 3072,
        image_size: int = 512,
        patch_size: int = 16,
        shuffle: int = 4,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.width, self.tower_width = width, tower_width
        self.image_size, self.patch_size, self.shuffle = image_size, patch_size, shuffle
        self.side, policy = image_size // patch_size, self.dtype_policy
        self.projection = dense_layer(3 * patch_size**2, tower_width, policy)
        self.positions = self.add_weight((self.side**2, tower_width), "zeros", autocast=False)
        self.blocks = [
            TowerBlock(tower_width, num_heads, inner_width, tanh_gelu, dtype=policy)
            for _ in range(num_layers)
        ]
        # Not folded into the connector: it damps a few channels that would fill int8's range.
        self.gain = self.add_weight((tower_width,), "ones", autocast=False)
        self.connector = dense_layer(shuffle**2 * tower_width, width, policy)
        self.schedule: tuple[tuple[int, int], ...] = ()
        self.built = True

    @classmethod
    def from_pretrained(cls, pretrained: Pretrained, dtype: Any = "float32") -> Self:
        """Return the backbone of a checkpoint in transformers' Idefics3 layout."""
        config = tower_config(pretrained, "vision_config")
        network = cls(
            pretrained.config["text_config"]["hidden_size"],
            tower_width=config["hidden_size"],
            num_layers=config["num_hidden_layers"],
            num_heads=config["num_attention_heads"],
            inner_width=config["intermediate_size"],
            image_size=config["image_size"],
            patch_size=config["patch_size"],
            shuffle=pretrained.config["scale_factor"],
            dtype=dtype,
        )
        set_named_weights(network, smolvlm_weights(pretrained))
        return network

    def use_token_merging(self, schedule: Mapping[int, int]) -> None:
        length = self.side**2
        for block, count in schedule.items():
            if block >= len(self.blocks) or not length / 2 <= count < length:
                raise SettingsError(
                    f"features.token_merging cannot have {block}:{count}. The blocks are 0 to "
                    f"{len(self.blocks) - 1}, and each may merge up to half of the {length} tokens "
                    "that it gets."
                )
            length = count
        self.schedule = tuple(schedule.items())

    def call(self, pixels: Tensor) -> Tensor:
        images, side, width = ops.shape(pixels)[0], self.side, self.tower_width
        x = standardize(self._run_blocks(embed_patches(self, pixels))) * self.gain
        x = to_patches(ops.reshape(x, (images, side, side, width)), self.shuffle)
        shape = images, side // self.shuffle, side // self.shuffle, self.width
        return ops.reshape(ops.cast(self.connector(x), "float32"), shape)

    def describe(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        tokens = self(pixels)
        return ops.mean(tokens, axis=(1, 2)), tokens

    def _run_blocks(self, tokens: Tensor) -> Tensor:
        length, width, schedule = self.side**2, self.tower_width, dict(self.schedule)
        groups, bias = Groups.unmerged(ops.shape(tokens)[0], length), None
        x = ops.reshape(tokens, (-1, width))
        for index, block in enumerate(self.blocks):
            x = block.self_attention(x, length, bias)
            if count := schedule.get(index):
                x, groups = merge_tokens(ops.reshape(x, (-1, length, width)), groups, count, index)
                x, length = ops.reshape(x, (-1, width)), count
                # A token draws as much attention as its patches would.
                bias = ops.expand_dims(ops.log(groups.sizes), (1, 2))
            x = block.feed_forward(x)
        x = ops.reshape(x, (-1, length, width))
        return groups.unmerge(x) if schedule else x  # The connector needs the whole grid.


class TowerBlock(VitBlock):
    """Attends one head at a time, since an image has a thousand tokens.

    A CPU multiplies single large matrices three times as fast as a batch of them, and one head's
    weights stay in its cache.
    """

    def attend(self, parts: Tensor, bias: Tensor | None) -> Tensor:
        query, key, value = ops.split(ops.expand_dims(parts, 1), 3, axis=-1)
        # Scaled before the split, or oneDNN's fusion with the bias gives each head the first's.
        query = query * (self.width // self.num_heads) ** -0.5
        heads = (ops.split(part, self.num_heads, axis=-1) for part in (query, key, value))
        mixed = [attend(q, k, v, bias, is_scaled=True) for q, k, v in zip(*heads, strict=True)]
        return ops.concatenate(mixed, axis=-1)
