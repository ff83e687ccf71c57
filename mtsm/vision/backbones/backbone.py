"""The backbone seam: a network that gives a whole image a feature, and a map of its parts."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import keras
from keras import ops

from mtsm.errors import SettingsError, WeightsError
from mtsm.layers.base import Tensor
from mtsm.settings.seams import BACKBONES, resolve
from mtsm.utils.pretrained import Pretrained

IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Backbone(keras.layers.Layer):
    """What a backbone implements.

    A subclass sets `width`, writes `from_pretrained` and `describe`, and goes to
    `mtsm.register_backbone`.

    Attributes:
        width: Of its features.
        mean: Of each channel of the pixels in 0…1 that it was trained on.
        deviation: The standard deviation of the same.
        patch_size: The sides of its input are rounded down to a multiple of this.
        image_size: If set, the one size of image that it takes.
        model_type: If set, it also loads any repository or folder whose `config.json` has this.

    Example:

    ```python
    class Colours(mtsm.Backbone):
        width, patch_size = 3, 8

        @classmethod
        def from_pretrained(cls, pretrained, dtype="float32"):
            return cls(dtype=dtype)

        def describe(self, pixels):
            feature_map = keras.ops.average_pool(pixels, self.patch_size)
            return keras.ops.mean(feature_map, axis=(1, 2)), feature_map


    mtsm.register_backbone("colours", Colours, width=3)
    extractor = mtsm.RegionExtractor.from_preset("mtsm-fast", backbone="colours", grid=2)
    extractor.extract(["dog.jpg"])[0].features.shape  # (5, 3)
    ```
    """

    width: int
    mean: tuple[float, float, float] = IMAGENET_MEAN
    deviation: tuple[float, float, float] = IMAGENET_DEVIATION
    patch_size: int = 1
    image_size: int | None = None
    model_type: ClassVar[str | None] = None

    @classmethod
    def from_pretrained(cls, pretrained: Pretrained, dtype: Any = "float32") -> Self:
        """Return the built network. Runs do not store its weights: they are the same every time."""
        raise NotImplementedError

    def describe(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the whole images (images, width), and a map (images, rows, columns, width).

        It takes normalised pixels (images, height, width, 3). Both results are float32.
        """
        raise NotImplementedError

    def use_token_merging(self, schedule: Mapping[int, int]) -> None:
        """From now on, keep this many tokens after each of these blocks' attention."""
        raise SettingsError(f"{type(self).__name__} has no features.token_merging. Set it to none.")

    def normalize(self, pixels: Tensor) -> Tensor:
        """Take values from 0 to 255, and return what the network was trained on."""
        pixels = ops.cast(pixels, "float32") / 255
        return ops.divide(ops.subtract(pixels, self.mean), self.deviation)


def load_backbone(pretrained: Pretrained, dtype: Any = "float32") -> Backbone:
    """Return the backbone of that name, or else of the checkpoint's `model_type`."""
    if pretrained.name in BACKBONES:
        return resolve(BACKBONES[pretrained.name].network).from_pretrained(pretrained, dtype)
    networks = (resolve(checkpoint.network) for checkpoint in BACKBONES.values())
    by_type = {network.model_type: network for network in networks if network.model_type}
    kind = pretrained.config.get("model_type", "resnet")
    if kind not in by_type:
        raise WeightsError(
            f"{pretrained.name} has model_type = {kind!r}; a backbone is "
            f"{' or '.join(map(repr, by_type))}, or one from `mtsm.register_backbone`."
        )
    return by_type[kind].from_pretrained(pretrained, dtype)
