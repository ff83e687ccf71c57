"""`features.reduced_jpeg` gives one set of pixels, wherever an image is decoded."""

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import mtsm
from mtsm.images.loading import load_image
from tests.helpers import call, json_lines, noise_image, tiny_model


@pytest.fixture
def photo(tmp_path):
    Image.fromarray(noise_image(0, 150, 260)).save(tmp_path / "photo.jpg")
    return tmp_path / "photo.jpg"


@pytest.fixture(scope="module")
def captioner(tiny_dinov2):
    changes = {"backbone": tiny_dinov2, "image_size": 35, "reduced_jpeg": True}
    model = tiny_model("mtsm-fast", decoder_layers=1)
    model.decoding = model.decoding_with(max_length=3)
    return mtsm.ImageCaptioner(mtsm.RegionExtractor.from_preset("mtsm-fast", **changes), model)


def test_the_extractor_and_the_store_see_a_quarter_of_the_size(captioner, photo, tmp_path):
    extractor, quarter = captioner.extractor, load_image(photo, min_side=35)
    assert quarter.shape == (38, 65, 3)
    expected, full = (x.features for x in extractor.extract([quarter, load_image(photo)]))
    assert np.abs(expected - full).max() > 0.01
    dataset = mtsm.Dataset((mtsm.Example("a", "a", "train", ("a",), photo),), "table", tmp_path)
    store = mtsm.extract_features(dataset, extractor, tmp_path / "store", progress=False)
    for regions in *extractor.extract([photo, photo.read_bytes()]), store[dataset[0].key()]:
        np.testing.assert_allclose(regions.features, expected, atol=3e-3)


@pytest.mark.slow
def test_so_do_the_command_and_the_saved_model(captioner, photo, tmp_path):
    expected, full = captioner.caption([load_image(photo, min_side=35), load_image(photo)])
    assert full.score != pytest.approx(expected.score, abs=1e-3)
    mtsm.save(captioner, tmp_path / "run")
    (line,) = json_lines(call("caption", photo, "--model", tmp_path / "run", "--json"))
    exported = tf.saved_model.load(mtsm.export(captioner, tmp_path / "model"))
    served = exported.signatures["serving_default"](image_bytes=tf.constant([photo.read_bytes()]))
    scores = [line["score"], float(served["score"][0])]
    assert scores == pytest.approx([expected.score] * 2, abs=5e-4)
