"""A captioner that trains the top blocks of its backbone too."""

from collections.abc import Mapping
from typing import Any

import keras

from mtsm.layers.base import Tensor
from mtsm.models.captioner import Captioner
from mtsm.models.inputs import Inputs
from mtsm.settings.groups import DecodeSettings, FeatureSettings, ModelSettings
from mtsm.text.tokenizer import Tokenizer
from mtsm.vision.top_blocks import TopBlocks


@keras.saving.register_keras_serializable(package="mtsm")
class TunedCaptioner(Captioner):
    """A captioner that trains the top blocks of its backbone too.

    Its input `features` are the backbone's tokens from below those blocks. So the frozen part's
    output is stored like any features, and checkpoints, SCST and the export need nothing of their
    own.

    Args:
        vocabulary: The tokenizer, which is saved with the model.
        settings: The `model` group of settings.
        decoding: The `decode` group: the defaults of `generate`.
        features: The values of the `features` settings, with `trained_layers`.
        rate_factor: The blocks' learning rate, as a fraction of the optimiser's.

    Example:

    ```python
    settings = mtsm.get_preset("mtsm-siglip").override({"train.backbone_layers": 2})
    features = settings.features.model_dump()
    model = mtsm.TunedCaptioner(vocabulary, settings.model, features=features, rate_factor=0.2)
    captioner = mtsm.ImageCaptioner(mtsm.RegionExtractor(features), model)
    ```
    """

    def __init__(
        self,
        vocabulary: Tokenizer,
        settings: ModelSettings,
        decoding: DecodeSettings | None = None,
        *,
        features: Mapping[str, Any],
        rate_factor: float,
        **kwargs: Any,
    ) -> None:
        super().__init__(vocabulary, settings, decoding, **kwargs)
        extraction = FeatureSettings.model_validate(features)
        self.top_blocks = TopBlocks(
            extraction, rate_factor, dtype=self.dtype_policy, name="top_blocks"
        )

    def encode(self, inputs: Inputs, training: bool = False) -> Any:
        regions = self.top_blocks(self.checked_features(inputs))
        return super().encode({**inputs, **regions}, training)

    def attention_weights(self, inputs: Inputs) -> Tensor | None:
        weights = super().attention_weights(inputs)
        return None if weights is None else self.top_blocks.spread(weights)
