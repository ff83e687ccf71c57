import shutil
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf

import mtsm
from mtsm.errors import WeightsError
from mtsm.vision.preprocessing import crop_pixels
from tests.helpers import FEATURE_WIDTH, imagenet_normalized, noise_image

SHAPES = [(36, 44), (50, 20), (36, 44), (1, 1), (2, 400), (36, 44)]
IMAGES = [noise_image(seed, *shape) for seed, shape in enumerate(SHAPES)]


def variant(extractor, **changes):
    return mtsm.RegionExtractor(extractor.settings.model_copy(update=changes))


def test_an_images_regions_do_not_depend_on_its_neighbours(extractor):
    for image, together in zip(IMAGES, extractor.extract(IMAGES), strict=True):
        (alone,) = extractor.extract(image)
        assert alone.labels == together.labels
        np.testing.assert_allclose(alone.boxes, together.boxes, atol=1e-5)
        np.testing.assert_allclose(alone.features, together.features, atol=1e-4)


def test_each_feature_describes_its_own_box(extractor):
    regions = extractor.extract(IMAGES)[2]
    assert regions.labels[0] == "whole image"
    assert regions.features.shape == (3, FEATURE_WIDTH)
    for box, features, size in zip(regions.boxes, regions.features, (40, 32, 32), strict=True):
        crop = crop_pixels(tf.constant(IMAGES[2][None]), tf.constant([0]), box[None], size)
        np.testing.assert_allclose(
            features, np.mean(extractor.backbone(imagenet_normalized(crop)), (0, 1, 2)), atol=1e-4
        )


@pytest.mark.parametrize(("threshold", "whole_images"), [(0.0, 0), (1.0, 1)])
def test_the_whole_image_stands_in_only_where_there_is_no_box(extractor, threshold, whole_images):
    regions = variant(extractor, whole_image=False, threshold=threshold).extract(IMAGES[0])[0]
    assert regions.labels.count("whole image") == whole_images
    assert len(regions) == (1 if whole_images else 3)


def test_the_networks_survive_serialisation(extractor):
    pixels = np.random.default_rng(0).normal(size=(1, 32, 40, 3)).astype("float32")
    expected = extractor(IMAGES[0][None])
    detector, whole = (
        keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(layer))
        for layer in (extractor.detector, extractor)
    )
    np.testing.assert_array_equal(whole(IMAGES[0][None])["features"], expected["features"])
    assert not whole.trainable_weights
    detector.set_weights(extractor.detector.get_weights())
    np.testing.assert_array_equal(detector(pixels)["boxes"], extractor.detector(pixels)["boxes"])


def test_bfloat16_stays_near_float32(extractor):
    mixed = variant(extractor, precision="mixed_bfloat16").extract(IMAGES[0])[0]
    np.testing.assert_allclose(
        mixed.features[0], extractor.extract(IMAGES[0])[0].features[0], atol=0.05
    )


def test_bfloat16_rounds_alike_whatever_was_built_before(extractor):
    found = []
    for earlier in 0, 6:  # After six, a block's last two would be conv2d_9 and conv2d_10.
        keras.backend.clear_session(free_memory=False)
        for _ in range(earlier):
            keras.layers.Conv2D(1, 1)
        mixed = variant(extractor, precision="mixed_bfloat16", boxes=False, grid=1)
        found.append(mixed.extract(IMAGES[0])[0].features)
    np.testing.assert_array_equal(*found)


def test_wrong_weights_are_named(extractor, tmp_path):
    with pytest.raises(WeightsError, match=r"has no config\.json"):
        variant(extractor, detector=str(tmp_path)).extract(IMAGES[0])
    with pytest.raises(WeightsError, match="model_type = 'resnet'"):
        variant(extractor, detector=extractor.settings.backbone).extract(IMAGES[0])


def test_a_failed_download_says_what_to_fetch(monkeypatch, tmp_path):
    def offline(*args, **kwargs):
        raise OSError("no network")

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(WeightsError, match=r"hf download facebook/detr-resnet-50 .* 1d5f47bd"):
        mtsm.RegionExtractor.from_preset("mtsm").extract(IMAGES[0])


@pytest.mark.slow
def test_cached_weights_need_no_network(extractor, tmp_path, monkeypatch):
    settings = extractor.settings
    snapshot = tmp_path / "models--tiny--detr" / "snapshots" / settings.detector_revision
    shutil.copytree(settings.detector, snapshot)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    reaching_out = mock.Mock(side_effect=OSError("no network"))
    for name in "socket.getaddrinfo", "socket.socket.connect":
        monkeypatch.setattr(name, reaching_out)
    (regions,) = variant(extractor, detector="tiny/detr").extract(IMAGES[0])
    np.testing.assert_array_equal(regions.boxes, extractor.extract(IMAGES[0])[0].boxes)
    reaching_out.assert_not_called()


def test_no_size_or_number_of_images_is_traced_again(extractor, monkeypatch):
    extractor.extract(noise_image(0))
    monkeypatch.setattr(extractor.detector, "call", mock.Mock(side_effect=AssertionError("traced")))
    monkeypatch.setattr(extractor.backbone, "call", extractor.detector.call)
    images = [noise_image(1, 50, 20), *[noise_image(2, 33, 70)] * 3]
    assert len(extractor.extract(images)) == 4
