"""The left half of the papers' figure: from region features to what the decoder attends to."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import keras

from mtsm.layers.base import Tensor
from mtsm.layers.box_geometry import GEOMETRY_WIDTH, BoxGeometry
from mtsm.layers.encoder_block import EncoderBlock
from mtsm.layers.feature_stem import FeatureStem
from mtsm.layers.packing import Packing
from mtsm.layers.padded import joint_mask
from mtsm.models.parts import block_arguments, final_norm, make_mixer
from mtsm.models.summary import Row
from mtsm.settings.groups import ModelSettings


class EncodedRegions(NamedTuple):
    """The encoder's output.

    Attributes:
        layers: The stem's output, then each block's: (images, regions, width), zero at padding.
        mask: (images, regions), true at real regions.
        geometry: Emb(δ), (images, regions, regions, 64), if the encoder is geometric.
        prompt: What the decoder's `prompt_inputs` gave, if the inputs had that.

    Example:

    ```python
    encoder = mtsm.Encoder(mtsm.get_preset("mtsm-small").model)
    encoded = encoder(np.ones((1, 3, encoder.settings.feature_width)), np.ones((1, 3, 4)))
    len(encoded.layers), tuple(encoded.mask.shape)  # (2, (1, 3))
    ```
    """

    layers: tuple[Tensor, ...]
    mask: Tensor
    geometry: Tensor | None = None
    prompt: Mapping[str, Tensor] | None = None


@keras.saving.register_keras_serializable(package="mtsm")
class Encoder(keras.layers.Layer):
    """A stem that projects the features, and blocks that let the regions see each other.

    It takes `features`, `boxes` and any `region_mask`, or Keras's mask on the features, and
    returns `EncodedRegions`.

    Args:
        settings: The `model` group of settings.

    Example:

    ```python
    settings = mtsm.get_preset("mtsm-small").model
    features, boxes = keras.Input((None, settings.feature_width)), keras.Input((None, 4))
    encoded = mtsm.Encoder(settings)(keras.layers.Masking()(features), boxes)
    pooled = keras.layers.GlobalAveragePooling1D()(encoded.layers[-1])
    keras.Model([features, boxes], keras.layers.Dense(10)(pooled)).output_shape  # (None, 10)
    ```
    """

    def __init__(self, settings: ModelSettings | Mapping[str, Any], **kwargs: Any) -> None:
        super().__init__(**kwargs | {"autocast": False})  # Boxes keep their float32.
        self.settings = settings = ModelSettings.model_validate(settings)
        policy = self.dtype_policy.name
        self.dropout = keras.layers.Dropout(settings.dropout, dtype=policy)
        self.geometry = BoxGeometry()
        self.stem = _stem(settings, policy)
        self.blocks = [_block(index, settings, policy) for index in range(settings.encoder_layers)]
        self.norm = final_norm(settings, policy)
        self.built = True

    def call(
        self,
        features: Tensor,
        boxes: Tensor,
        region_mask: Tensor | None = None,
        training: bool = False,
        features_mask: Tensor | None = None,
    ) -> EncodedRegions:
        packing, geometry = Packing(joint_mask(features, region_mask, features_mask)), None
        if self.settings.encoder_mixer == "geometric":
            geometry = self.geometry(boxes, mask=packing.mask)  # (images, regions, regions, 64)
        x = self.stem(packing.pack(features), training=training)  # (real regions, width)
        outputs = [self.dropout(x, training=training)]
        for block in self.blocks:
            outputs.append(block.call_packed(outputs[-1], packing, geometry, training))
        layers = tuple(packing.unpack(self.norm(x)) for x in outputs)
        return EncodedRegions(layers, packing.mask, geometry)

    def compute_output_spec(self, features: Tensor, boxes: Tensor, *_: Any, **__: Any) -> Any:
        regions, width = features.shape[:2], self.settings.width
        shapes = [(*regions, width)] * (1 + len(self.blocks))
        layers = tuple(keras.KerasTensor(shape, self.compute_dtype) for shape in shapes)
        # A Functional model's node cannot hold None, so what is absent is empty.
        geometry: Any = ()
        if self.settings.encoder_mixer == "geometric":
            geometry = keras.KerasTensor(self.geometry.compute_output_shape(boxes.shape))
        return EncodedRegions(layers, keras.KerasTensor(regions, "bool"), geometry, {})

    def compute_mask(self, features: Tensor, previous_mask: Tensor | None) -> Any:
        return None if previous_mask is None else [previous_mask] * (1 + len(self.blocks))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"settings": self.settings.model_dump()}

    def summary_rows(self) -> list[Row]:
        """Return its rows of `model.summary()`."""
        shape = None, None, self.settings.width
        has_stem = self.settings.stem != "identity"
        rows = [Row.of("region_projection", self.stem, shape)] if has_stem else []
        if self.settings.encoder_mixer == "geometric":
            rows.append(Row.of("box_geometry", self.geometry, (None, None, None, GEOMETRY_WIDTH)))
        rows += [
            Row.of_block(f"encoder_block_{i}", one, shape) for i, one in enumerate(self.blocks, 1)
        ]
        return rows + [Row.of("encoder_norm", self.norm, shape)] * self.settings.norm_first


def _stem(settings: ModelSettings, dtype: Any) -> keras.Layer:
    if settings.stem == "identity":  # The backbone's own connector has done its work.
        return keras.layers.Dropout(settings.feature_dropout, dtype=dtype)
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


def _block(index: int, settings: ModelSettings, dtype: Any) -> EncoderBlock:
    # In the FC paper, the stem is the first block's sub-module.
    has_mixer = index > 0 or settings.encoder_mixer != "fully_connected"
    mixer = make_mixer(settings.encoder_mixer, settings, dtype) if has_mixer else None
    return EncoderBlock(mixer, **block_arguments(settings, dtype))
