"""One named set of settings for each model."""

from types import MappingProxyType

from mtsm.config import Settings
from mtsm.errors import SettingsError

DEFAULT_PRESET = "mtsm-small"

_PAPER = Settings()

_SMALL = _PAPER.override(
    {
        "features.detector_size": 320,
        "features.detector_max_size": 533,
        "features.whole_image": True,
        "features.crop_size": 128,
        "model.width": 256,
        "model.inner_width": 512,
        "model.encoder_layers": 1,
        "model.decoder_layers": 2,
        "model.norm_first": True,
        "model.tie_embeddings": True,
        "model.feature_norm": True,
        "model.feature_dropout": 0.3,
        "train.epochs": 8,
        "train.learning_rate": 1.5e-3,
        "train.schedule": "linear",
        "train.warmup": 0.1,
        "train.weight_decay": 0.05,
        "train.clip_norm": 1.0,
        "train.label_smoothing": 0.1,
        "decode.beam_size": 3,
    }
)

PRESETS = MappingProxyType(
    {
        "mtsm-small": _SMALL,
        "mtsm": _PAPER,
        "transformer": _PAPER.override({"model.encoder_mixer": "attention"}),
    }
)


def get_preset(name: str) -> Settings:
    """Return the settings of the preset called `name`."""
    if name not in PRESETS:
        raise SettingsError(f"There is no preset {name!r}. Choose from {', '.join(PRESETS)}.")
    return PRESETS[name]
