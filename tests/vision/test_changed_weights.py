"""An extractor whose networks a user has trained or edited."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import mtsm
from mtsm.errors import RunError, SettingsError, StoreError
from tests.helpers import flip_a_bit, noise_image, tiny_model

IMAGE = noise_image(0)


@pytest.fixture(scope="module")
def settings(tiny_settings, tiny_dinov2):
    changes = {"backbone": tiny_dinov2, "boxes": False, "grid": 1}
    return tiny_settings.override_group("features", changes).features


def built(settings, **options):
    extractor = mtsm.RegionExtractor(settings, **options)
    extractor.build(None)
    return extractor


@pytest.fixture(scope="module")
def changed(settings):
    extractor = built(settings)
    kernel = extractor.backbone.projection.kernel
    kernel.assign(kernel[::-1])
    return extractor


def features(extractor):
    return extractor.extract(IMAGE)[0].features


def test_only_changed_weights_are_saved_and_they_come_back(changed, settings, tmp_path):
    model, plain = tiny_model(decoder_layers=1), built(settings)
    mtsm.save(mtsm.ImageCaptioner(changed, model), tmp_path)
    assert np.abs(features(changed) - features(plain)).max() > 0.5
    loaded = mtsm.load(tmp_path).extractor
    np.testing.assert_array_equal(features(loaded), features(changed))
    assert len(loaded.changed_weights()) == 1
    rounded = mtsm.load(tmp_path, precision="mixed_bfloat16").extractor
    np.testing.assert_allclose(features(rounded), features(changed), atol=0.1)
    np.testing.assert_array_equal(features(rounded.with_precision("float32")), features(changed))

    mtsm.save(mtsm.ImageCaptioner(plain, model), tmp_path)
    assert {path.name for path in tmp_path.glob("[!.]*")} == {
        "run.json",
        "model.keras",
        "README.md",
    }
    assert not mtsm.load(tmp_path).extractor.changed_weights()


@pytest.mark.parametrize("harm", [flip_a_bit, lambda path: path.unlink()])
def test_lost_changes_are_not_replaced_by_the_pretrained_weights(harm, changed, tmp_path):
    mtsm.save(mtsm.ImageCaptioner(changed, tiny_model(decoder_layers=1)), tmp_path)
    harm(tmp_path / "extractor.safetensors")
    with pytest.raises(RunError, match=r"extractor\.safetensors is missing or damaged"):
        mtsm.load(tmp_path)


def test_a_store_is_never_shared_with_the_pretrained_weights(changed, settings, colours):
    few = colours.take(1)
    plain, own = (mtsm.extract_features(few, one) for one in (built(settings), changed))
    assert plain.path != own.path
    expected = changed.extract(few[0].path)[0].features
    np.testing.assert_allclose(own[few[0].key()].features, expected, atol=2e-3)
    with pytest.raises(StoreError, match=r"backbone_revision .*\+changed-"):
        mtsm.extract_features(few, changed, plain)
    with pytest.raises(SettingsError, match="Extract without a runner"):
        mtsm.extract_features(few, changed, beam_options=[])


def test_a_trainable_extractor_learns(settings, tiny_settings):
    assert not built(settings).trainable_weights
    assert mtsm.RegionExtractor.from_preset("mtsm-fast", trainable=True).trainable
    for own in settings, tiny_settings.features:  # From one pass, and from crops.
        extractor = mtsm.RegionExtractor(own, trainable=True)
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(extractor(IMAGE[None])["features"][..., 0] ** 2)
        weights = extractor.backbone.trainable_weights
        assert len(weights) == len(extractor.backbone.weights)
        assert len(extractor.trainable_weights) == len(extractor.weights)
        keras.optimizers.SGD(0.1).apply(tape.gradient(loss, weights), weights)
        assert len(extractor.changed_weights()) > len(weights) / 2


@pytest.mark.slow
def test_int8_follows_weights_that_change_after_its_first_use(changed, settings):
    extractor = built(settings.model_copy(update={"precision": "int8"}))
    before = features(extractor)
    extractor.backbone.projection.kernel.assign(changed.backbone.projection.kernel)
    np.testing.assert_allclose(features(extractor), features(changed), atol=0.15)
    assert np.abs(before - features(changed)).max() > 0.5
