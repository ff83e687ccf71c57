"""One named set of settings for each model."""

from types import MappingProxyType

from mtsm.errors import SettingsError
from mtsm.settings.groups import Settings
from mtsm.settings.seams import BACKBONES, SHIPPED, SIGLIP, SMOLVLM, SMOLVLM_500M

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
        "scst.batch_size": 32,
        "scst.temperature": 0.7,  # Label smoothing leaves a tenth of the mass on random words.
        "scst.baseline": "mean",
        "scst.learning_rate": 1e-4,
        "decode.beam_size": 3,
    }
)

_FAST = _SMALL.override(
    {
        "features.backbone": "facebook/dinov2-small",
        "features.boxes": False,
        "features.grid": 5,
        "features.image_size": 140,
        "scst.epochs": 4,
        "decode.length_penalty": 0.5,
    }
)

_BEST = _FAST.override(
    {"features.backbone": "facebook/dinov2-base", "features.grid": 8, "features.image_size": 224}
)

_SIGLIP = _BEST.override(
    {
        "features.backbone": SIGLIP,
        "features.grid": 7,
        "decode.length_penalty": 1.0,
        "decode.no_repeat_ngram": 3,
    }
)

_LM = _PAPER.override(
    {
        "features.backbone": SMOLVLM,
        "features.boxes": False,
        "features.grid": 8,
        "features.image_size": 512,
        "features.token_merging": "1:896,2:800,3:720,4:656,6:592,8:528",
        "text.tokenizer": "subwords",
        "model.decoder": "language_model",
        "model.width": 576,
        "model.stem": "identity",
        "model.encoder_layers": 0,
        "model.encoder_mixer": "attention",
        "model.dropout": 0.0,
        "train.epochs": 2,
        "train.batch_size": 4,
        "train.min_steps": 100,
        "train.learning_rate": 1e-3,
        "train.schedule": "linear",
        "train.warmup": 0.1,
        "train.weight_decay": 0.01,
        "train.clip_norm": 1.0,
        "scst.batch_size": 4,
        "scst.baseline": "mean",
        "scst.learning_rate": 2e-5,
        "decode.beam_size": 3,
        "decode.max_length": 256,  # A prompt may ask for a paragraph.
        "decode.early_stopping": True,  # One beam that repeats itself would run to that length.
        "decode.no_loops": True,
        "decode.whole_sentences": True,
    }
)

_LM_500M = _LM.override(
    {
        "features.backbone": SMOLVLM_500M,
        "features.token_merging": _LM.features.token_merging,
        "text.language_model": SMOLVLM_500M,
        "text.language_model_revision": BACKBONES[SMOLVLM_500M].revision,
        "model.width": BACKBONES[SMOLVLM_500M].width,
    }
)

_FC = _PAPER.override(
    {
        "features.max_regions": 50,
        "text.max_words": 10_000,
        "model.encoder_mixer": "fully_connected",
        "model.cross_attention": "layerwise",
        "model.linked_layers": 3,
        "train.batch_size": 10,
        "train.learning_rate": 1e-4,
        "scst.epochs": 30,
    }
)


def _fc(layers: int, stem: str, decoder: str) -> Settings:
    parts = {"stem": stem, "decoder_mixer": decoder}
    return _FC.override_group("model", parts | {"encoder_layers": layers, "decoder_layers": layers})


PRESETS = MappingProxyType(
    {
        "mtsm-small": _SMALL,
        "mtsm-fast": _FAST,
        "mtsm-best": _BEST,
        "mtsm": _PAPER,
        "transformer": _PAPER.override({"model.encoder_mixer": "attention"}),
        "fc0": _fc(3, "normal", "fully_connected"),
        "fc1": _fc(6, "normal", "fully_connected"),
        "fc2": _fc(12, "normal", "fully_connected"),
        "fc3": _fc(3, "deep", "fully_connected"),
        "fc4": _fc(3, "normal", "deep"),
        "fc5": _fc(3, "autoencoder", "fully_connected"),
        "fc6": _fc(3, "deep", "deep"),
        "fc7": _fc(6, "deep", "deep"),
        "fc8": _fc(6, "normal", "deep"),
        "fc-sa": _fc(3, "normal", "attention").override({"model.encoder_mixer": "attention"}),
        "mtsm-lm": _LM,
        "mtsm-siglip": _SIGLIP,
        "mtsm-lm-500m": _LM_500M,
    }
)
"""Each preset's `Settings`, by its name."""


def get_preset(name: str) -> Settings:
    """Return the settings of a preset.

    Args:
        name: One of `PRESETS`.

    Example:

    ```python
    mtsm.get_preset("mtsm").model.encoder_mixer  # 'geometric'
    ```
    """
    if name in SHIPPED:
        raise SettingsError(
            f"{name} is a trained model, and not a preset. Fine-tune it with `mtsm train --from "
            f"{name}`, or open it with `mtsm.load`."
        )
    if name not in PRESETS:
        raise SettingsError(f"There is no preset {name!r}. Choose from {', '.join(PRESETS)}.")
    return PRESETS[name]
