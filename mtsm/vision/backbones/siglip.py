"""SigLIP 2's image tower (Tschannen et al., 2025), whose blocks SmolVLM's tower has too."""

from typing import Any, Self

import keras
from keras import ops

from mtsm.layers.base import Tensor
from mtsm.layers.heads import attend, split_heads
from mtsm.utils.pretrained import Pretrained
from mtsm.vision.backbones.vit import (
    VitBackbone,
    VitBlock,
    dense_layer,
    set_named_weights,
    standardize,
    to_patches,
)
from mtsm.vision.backbones.vit_weights import siglip_weights, tower_config


@keras.saving.register_keras_serializable(package="mtsm")
class Siglip(VitBackbone):
    """A vision transformer whose whole-image feature is the embedding that texts are matched to.

    It takes normalised pixels (images, `image_size`, `image_size`, 3), and returns float32 tokens,
    the patches row by row.

    Args:
        width, num_layers, num_heads, inner_width: Of the transformer.
        image_size, patch_size: In pixels.

    Example:

    ```python
    Siglip()(np.zeros((1, 224, 224, 3), "float32")).shape  # (1, 196, 768)
    ```
    """

    model_type = "siglip"
    mean = deviation = (0.5, 0.5, 0.5)

    def __init__(
        self,
        width: int = 768,
        num_layers: int = 12,
        num_heads: int = 12,
        inner_width: int = 3072,
        image_size: int = 224,
        patch_size: int = 16,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.width, self.image_size, self.patch_size = width, image_size, patch_size
        policy = self.dtype_policy
        self.projection = dense_layer(3 * patch_size**2, width, policy)
        patches = (image_size // patch_size) ** 2
        self.positions = self.add_weight((patches, width), "zeros", autocast=False)
        self.blocks = [
            VitBlock(width, num_heads, inner_width, tanh_gelu, dtype=policy)
            for _ in range(num_layers)
        ]
        self.gain = self.add_weight((width,), "ones", autocast=False)
        self.bias = self.add_weight((width,), "zeros", autocast=False)
        self.head = AttentionPooling(width, num_heads, inner_width, dtype=policy)
        self.built = True

    @classmethod
    def from_pretrained(cls, pretrained: Pretrained, dtype: Any = "float32") -> Self:
        """Return the backbone of a checkpoint in transformers' SigLIP layout."""
        config = tower_config(pretrained, "vision_config")
        names = "hidden_size num_hidden_layers num_attention_heads intermediate_size image_size"
        network = cls(*(config[name] for name in [*names.split(), "patch_size"]), dtype=dtype)
        set_named_weights(network, siglip_weights(pretrained))
        return network

    def embed(self, pixels: Tensor) -> Tensor:
        return embed_patches(self, pixels)

    def finish(self, tokens: Tensor) -> Tensor:
        return self.head(tokens)


class AttentionPooling(keras.layers.Layer):
    """One learnt query attends to the tokens, and a feed-forward layer follows."""

    def __init__(self, width: int, num_heads: int, inner_width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.num_heads, policy = num_heads, self.dtype_policy
        self.query = self.add_weight((1, 1, width), "zeros", autocast=False)
        self.key_value = dense_layer(width, 2 * width, policy)
        self.combine = dense_layer(width, width, policy)
        self.inner = dense_layer(width, inner_width, policy, tanh_gelu)
        self.outer = dense_layer(inner_width, width, policy)
        self.built = True

    def call(self, tokens: Tensor) -> Tensor:
        images, length, width = ops.shape(tokens)
        pairs = self.key_value(ops.reshape(tokens, (-1, width)))
        key, value = ops.split(ops.reshape(pairs, (images, length, 2 * width)), 2, axis=-1)
        query = ops.broadcast_to(ops.cast(self.query, key.dtype), (images, 1, width))
        mixed = attend(*(split_heads(part, self.num_heads) for part in (query, key, value)))
        x = ops.cast(self.combine(mixed[:, 0]), "float32")
        return x + ops.cast(self.outer(self.inner(standardize(x))), "float32")


def tanh_gelu(x: Tensor) -> Tensor:
    """Return GELU's approximation with tanh."""
    return ops.gelu(x, approximate=True)  # oneDNN fuses this form with the product before it.


def embed_patches(tower: Any, pixels: Tensor) -> Tensor:
    """Return a tower's projected patches with their positions: (images, patches, width)."""
    x = ops.cast(tower.projection(to_patches(pixels, tower.patch_size)), "float32")
    return ops.reshape(x, (ops.shape(pixels)[0], *tower.positions.shape)) + tower.positions
