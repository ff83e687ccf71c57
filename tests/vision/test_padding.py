"""DETR sees few shapes, and its padding changes nothing."""

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import mtsm
from mtsm.vision import region_extractor
from mtsm.vision.backbones.resnet import ResNet
from mtsm.vision.detr import Detr
from mtsm.vision.padding import Extent, padded_sides
from mtsm.vision.preprocessing import detector_pixels, pad_sides
from tests.helpers import noise_image, randomize


def test_images_of_several_sizes_in_one_padded_batch_get_their_own_outputs():
    detr = Detr(ResNet((1, 2, 1), (8, 8, 16), 4), 2, 3, 8, 2, 8, 1, 1)
    detr.build()
    randomize(detr)
    sizes, random = [(33, 47), (64, 17), (1, 50)], np.random.default_rng(0)
    images = [random.normal(size=(1, *size, 3)).astype("float32") for size in sizes]
    batch = tf.concat([pad_sides(image, [64]) for image in images], axis=0)
    together = detr(batch, extent=Extent(*map(tf.constant, zip(*sizes, strict=True))))
    for index, image in enumerate(images):
        for name, alone in detr(image).items():
            np.testing.assert_allclose(together[name][index], alone[0], atol=1e-5)
    assert not np.allclose(detr(batch)["boxes"], together["boxes"], atol=1e-4)


@pytest.mark.parametrize("preset", ["mtsm", "mtsm-small"])
def test_the_sample_of_coco_gives_at_most_12_shapes(preset, sample_data):
    features = mtsm.get_preset(preset).features
    limits = features.detector_size, features.detector_max_size
    sizes = set()
    for example in mtsm.load_dataset(sample_data / "coco"):
        with Image.open(example.path) as image:
            sizes.add(image.size[::-1])

    @tf.function(input_signature=[tf.TensorSpec((2,), tf.int32)])
    def shape(size):  # An empty batch has a shape, and takes no time.
        pixels = detector_pixels(tf.zeros([0, size[0], size[1], 3]), *limits)
        return tf.shape(pad_sides(pixels, padded_sides(*limits)))

    assert len({tuple(shape(size).numpy()) for size in sizes}) <= 12 < len(sizes)


def test_for_a_gpu_the_crops_are_padded_too_with_the_same_features(extractor, monkeypatch):
    images = np.stack([noise_image(seed) for seed in range(5)])
    expected, counts, pool = extractor.graph(images)["features"], [], extractor._pool
    monkeypatch.setattr(region_extractor, "_is_for_gpu", lambda settings: True)
    monkeypatch.setattr(extractor, "_pool", lambda crops: counts.append(len(crops)) or pool(crops))
    np.testing.assert_allclose(extractor.call(tf.constant(images))["features"], expected, atol=1e-4)
    assert counts == [6, 12]  # For 5 whole images and 10 boxes.
