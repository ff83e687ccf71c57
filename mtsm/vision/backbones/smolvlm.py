"""SmolVLM's vision tower, which is a SigLIP, and its connector to the language model."""

from typing import Any, Self

import keras
import numpy as np
from keras import ops

from mtsm.errors import WeightsError
from mtsm.layers.base import Tensor
from mtsm.utils.pretrained import Pretrained
from mtsm.vision.backbones.backbone import Backbone
from mtsm.vision.backbones.vit import (
    EPSILON,
    VitBlock,
    after_norm,
    dense_layer,
    patch_kernel,
    standardize,
    to_patches,
    weight_and_bias,
)

_TOWER = "model.vision_model"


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
        self.width, self.tower_width, self.inner_width = width, tower_width, inner_width
        self.image_size, self.patch_size, self.shuffle = image_size, patch_size, shuffle
        self.num_heads, self.side, policy = num_heads, image_size // patch_size, self.dtype_policy
        self.projection = dense_layer(3 * patch_size**2, tower_width, policy)
        self.positions = self.add_weight((self.side**2, tower_width), "zeros", autocast=False)
        self.blocks = [
            TowerBlock(tower_width, num_heads, inner_width, _tanh_gelu, dtype=policy)
            for _ in range(num_layers)
        ]
        self.connector = dense_layer(shuffle**2 * tower_width, width, policy)
        self.built = True

    @classmethod
    def from_pretrained(cls, pretrained: Pretrained, dtype: Any = "float32") -> Self:
        """Return the backbone of a checkpoint in transformers' Idefics3 layout."""
        config = pretrained.config["vision_config"]
        if (config["hidden_act"], config["layer_norm_eps"]) != ("gelu_pytorch_tanh", EPSILON):
            raise WeightsError(f"{pretrained.name} has a vision tower that is not SigLIP's.")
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
        _load_weights(network, pretrained)
        return network

    def call(self, pixels: Tensor) -> Tensor:
        images, side, width = ops.shape(pixels)[0], self.side, self.tower_width
        x = ops.cast(self.projection(to_patches(pixels, self.patch_size)), "float32")
        x = ops.reshape(ops.reshape(x, (images, side**2, width)) + self.positions, (-1, width))
        for block in self.blocks:
            x = block(x, length=side**2)
        x = to_patches(ops.reshape(standardize(x), (images, side, side, width)), self.shuffle)
        shape = images, side // self.shuffle, side // self.shuffle, self.width
        return ops.reshape(ops.cast(self.connector(x), "float32"), shape)

    def describe(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        tokens = self(pixels)
        return ops.mean(tokens, axis=(1, 2)), tokens

    def get_config(self) -> dict[str, Any]:
        names = "width tower_width num_heads inner_width image_size patch_size shuffle"
        sizes = {name: getattr(self, name) for name in names.split()}
        return super().get_config() | sizes | {"num_layers": len(self.blocks)}


class TowerBlock(VitBlock):
    """Attends one head at a time, since an image has a thousand tokens.

    A CPU multiplies single large matrices three times as fast as a batch of them, and one head's
    weights stay in its cache.
    """

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        heads = (ops.split(part, self.num_heads, axis=1) for part in (query, key, value))
        return ops.concatenate(list(map(super().attend, *heads)), axis=-1)


def _tanh_gelu(x: Tensor) -> Tensor:
    # (1 + tanh u) / 2 is sigmoid 2u, which takes half as many passes over the activations.
    return x * ops.sigmoid(x * (1.5957691216 + 0.0713548163 * x * x))


def _load_weights(network: SmolVlmTower, pretrained: Pretrained) -> None:
    def linear(name: str) -> list[np.ndarray]:
        return [part.T for part in weight_and_bias(pretrained, name)]

    network.projection.set_weights(patch_kernel(pretrained, f"{_TOWER}.embeddings.patch_embedding"))
    network.positions.assign(pretrained[f"{_TOWER}.embeddings.position_embedding.weight"])
    for index, block in enumerate(network.blocks):
        at = f"{_TOWER}.encoder.layers.{index}"
        parts = [f"{at}.self_attn.{part}_proj" for part in "qkv"]
        block.query_key_value.set_weights(after_norm(pretrained, f"{at}.layer_norm1", *parts))
        block.combine.set_weights(linear(f"{at}.self_attn.out_proj"))
        block.inner.set_weights(after_norm(pretrained, f"{at}.layer_norm2", f"{at}.mlp.fc1"))
        block.outer.set_weights(linear(f"{at}.mlp.fc2"))
    last_norm = weight_and_bias(pretrained, f"{_TOWER}.post_layernorm")
    gain, shift = (np.tile(part, network.shuffle**2) for part in last_norm)
    weight = pretrained["model.connector.modality_projection.proj.weight"]
    network.connector.set_weights([(weight * gain).T, weight @ shift])
