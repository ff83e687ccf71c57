import pydantic
import pytest

import mtsm
from mtsm.errors import SettingsError

PAPER = mtsm.get_preset("mtsm")


def changed_names(first, second):
    return {name for name, value in first.flatten().items() if second.flatten()[name] != value}


def test_the_mtsm_preset_has_the_papers_values():
    published = {
        "features.threshold": 0.7,
        "features.max_regions": 78,
        "features.detector_size": 800,
        "features.crop_size": 224,
        "features.whole_image": False,
        "text.min_count": 5,
        "text.max_length": 51,
        "model.width": 512,
        "model.encoder_layers": 6,
        "model.decoder_layers": 6,
        "model.encoder_mixer": "geometric",
        "train.epochs": 30,
        "train.learning_rate": 1e-5,
        "train.schedule": "epoch_decay",
    }
    assert published.items() <= PAPER.flatten().items()
    extras = ["model.norm_first", "model.tie_embeddings", "model.feature_norm"]
    extras += ["model.feature_dropout", "train.label_smoothing", "train.weight_decay"]
    assert not any(PAPER.flatten()[name] for name in [*extras, "train.warmup", "train.clip_norm"])


def test_transformer_differs_in_geometry_alone():
    assert changed_names(PAPER, mtsm.get_preset("transformer")) == {"model.encoder_mixer"}


def test_values_may_be_text():
    changes = {"model.width": "64", "model.norm_first": "true", "train.patience": "none"}
    settings = PAPER.override(changes | {"train.learning_rate": "3e-4"})
    assert (settings.model.width, settings.model.norm_first) == (64, True)
    assert (settings.train.patience, settings.train.learning_rate) == (None, 3e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.widht": 8}, "Did you mean model.width"),
        ({"zzz": 8}, "mtsm presets"),
        ({"model.width": "wide"}, "model.width cannot be 'wide'"),
        ({"model.dropout": 1}, "model.dropout .* less than 1"),
        ({"train.learning_rate": "nan"}, "train.learning_rate"),
        ({"model.width": 100}, r"num_heads \(8\) must divide width \(100\)"),
        ({"features.detector_size": 2000}, "must not exceed detector_max_size"),
        ({"scst.baseline": "mean", "scst.samples": 1}, "2 or more"),
        ({"scst.reward": "cider+-1*bleu4"}, "weights above zero"),
        ({"decode.top_p": 1.5}, "decode.top_p"),
        ({"decode.min_length": 60}, "must not exceed max_length"),
    ],
)
def test_a_wrong_setting_is_named(changes, message):
    with pytest.raises(SettingsError, match=message):
        PAPER.override(changes)


def test_an_unknown_preset_lists_the_known():
    with pytest.raises(SettingsError, match="mtsm-best, mtsm, transformer"):
        mtsm.get_preset("large")


def test_presets_cannot_be_changed():
    with pytest.raises(pydantic.ValidationError, match="frozen"):
        PAPER.model.width = 8


def test_a_known_backbone_brings_its_revision_and_width_unless_they_are_given():
    small, name = mtsm.get_preset("mtsm-small"), {"features.backbone": "facebook/dinov2-base"}
    changed = small.override(name)
    assert changed.features.backbone_revision == "f9e44c814b77203eaa57a6bdbbd535f21ede1415"
    assert changed.model.feature_width == 768
    features = mtsm.Settings(features={"backbone": "facebook/dinov2-base"}).features
    assert features.backbone_revision == changed.features.backbone_revision
    own = small.override({"features.backbone_revision": "main"} | name)
    assert own.override(name).features.backbone_revision == "main"


def test_a_grid_must_fit_in_max_regions():
    with pytest.raises(SettingsError, match="at least 82 for a grid of 9×9"):
        mtsm.get_preset("mtsm-fast").override({"features.grid": 9})
