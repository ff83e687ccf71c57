"""What `train.backbone_layers` changes in a run's plan."""

import logging

import keras

from mtsm.errors import SettingsError
from mtsm.models.saving.archive import ModelSpec
from mtsm.models.tuned_captioner import TunedCaptioner
from mtsm.settings.groups import Settings
from mtsm.vision.region_extractor import RegionExtractor
from mtsm.vision.top_blocks import require_tunable

_TUNED = keras.saving.get_registered_name(TunedCaptioner)

logger = logging.getLogger(__name__)


def with_backbone_layers(settings: Settings) -> Settings:
    """Make the two settings agree: a saved model has only the extractor's."""
    layers = settings.train.backbone_layers or settings.features.trained_layers
    if not layers:
        return settings
    settings = settings.override({"train.backbone_layers": layers})
    require_tunable(settings.features)
    return settings


def tuned_model_spec(model_spec: ModelSpec, settings: Settings) -> ModelSpec:
    """Return the spec of a new model, with the top blocks if they are to be trained."""
    if not settings.features.trained_layers:
        return model_spec
    if model_spec.name not in (ModelSpec.plain().name, _TUNED):
        raise SettingsError(
            f"train.backbone_layers cannot be used with a {model_spec.name}. Start from a "
            "run of a plain Captioner."
        )
    tuning = {"features": settings.features.model_dump()}
    config = model_spec.config | tuning | {"rate_factor": settings.train.backbone_rate_factor}
    return ModelSpec(_TUNED, config)


def check_extractor(extractor: RegionExtractor, images: int) -> None:
    """Raise now if the backbone cannot be tuned, and say how much disk its tokens take."""
    if not extractor.settings.trained_layers:
        return
    if extractor.changed_weights():
        raise SettingsError(
            "train.backbone_layers starts from the pretrained backbone, and the extractor of the "
            "run that this one starts from has changed weights."
        )
    if not extractor.built:
        extractor.build(None)
    size = 2 * extractor.num_slots * extractor.backbone.width
    logger.info(
        f"The backbone's frozen blocks run once, and their output is stored: {size / 1e3:,.0f} kB "
        f"an image, {images * size / 1e6:,.0f} MB in all."
    )
