import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import mtsm
from mtsm.runtimes.litert.extractor import square_image
from mtsm.settings.groups import FeatureSettings
from mtsm.vision.layout import select_regions
from mtsm.vision.preprocessing import crop_pixels, detector_pixels, square_images
from tests.helpers import noise_image


@pytest.mark.parametrize(
    ("shape", "resized"),
    [
        ((480, 640), (800, 1066)),
        ((640, 427), (1199, 800)),
        ((300, 900), (444, 1333)),
        ((1, 1), (800, 800)),
        ((1, 5000), (1, 1333)),
    ],
)
def test_the_shorter_side_is_800_and_the_longer_at_most_1333(shape, resized):
    assert detector_pixels(tf.zeros((1, *shape, 3), tf.uint8), 800, 1333).shape[1:3] == resized


def test_crops_are_pillows():
    images = np.stack([noise_image(seed, 200, 400) for seed in (0, 1)])
    boxes = tf.constant([[0.25, 0.1, 0.75, 0.9], [0, 0.5, 0.05, 0.6]])
    crops = np.asarray(crop_pixels(tf.constant(images), tf.constant([1, 0]), boxes, 32))
    for crop, image, box in zip(crops, images[::-1], boxes.numpy(), strict=True):
        corners = tuple(np.round(box * [400, 200, 400, 200]))
        expected = Image.fromarray(image).crop(corners).resize((32, 32), Image.Resampling.BICUBIC)
        np.testing.assert_allclose(crop, expected, atol=1.5)


def test_a_box_without_area_gives_its_pixel():
    images = tf.constant(noise_image(0)[None])
    crop = np.asarray(crop_pixels(images, tf.constant([0]), tf.ones((1, 4)), 32))
    np.testing.assert_allclose(crop[0, 5, 5], images[0, -1, -1], atol=0.01)


@pytest.mark.parametrize(
    ("changes", "labels", "probabilities"),
    [
        ({}, [1, 0], [0.9, 0.7]),
        ({"max_regions": 1}, [1], [0.9]),
        ({"whole_image": True}, [-1, 1, 0], [1, 0.9, 0.7]),
        ({"whole_image": True, "max_regions": 2}, [-1, 1], [1, 0.9]),
        ({"threshold": 0.95}, [-1], [1]),
    ],
)
def test_the_most_probable_objects_are_kept(changes, labels, probabilities):
    classes = tf.constant([[[0.7, 0.1, 0.2], [0.01, 0.0, 0.99], [0.05, 0.9, 0.05]]])
    boxes = tf.constant([[[0.5, 0.5, 0.2, 0.4], [0.5, 0.5, 1, 1], [0.9, 0.1, 0.4, 0.4]]])
    regions = select_regions(classes, boxes, FeatureSettings(**changes))
    regions, count = {name: x[0].numpy() for name, x in regions.items()}, len(labels)
    assert regions["num_regions"] == count
    assert regions["labels"][:count].tolist() == labels
    np.testing.assert_allclose(regions["probabilities"][:count], probabilities)
    corners = {-1: [0, 0, 1, 1], 0: [0.4, 0.3, 0.6, 0.7], 1: [0.7, 0, 1, 0.3]}
    np.testing.assert_allclose(regions["boxes"][:count], [corners[i] for i in labels], atol=1e-6)
    assert not regions["boxes"][count:].any()


@pytest.mark.parametrize(
    ("preset", "resampling"),
    [("mtsm-lm", "LANCZOS"), ("mtsm-siglip", "BILINEAR"), ("mtsm-fast", "BICUBIC")],
)
def test_a_backbone_gets_the_filter_that_it_was_trained_with(preset, resampling):
    pixels, method = noise_image(0, 50, 70), mtsm.get_preset(preset).features.resize
    expected = np.asarray(Image.fromarray(pixels).resize((40, 40), Image.Resampling[resampling]))
    for found in square_images(pixels, 40, method), square_image(pixels, 40, method):
        np.testing.assert_allclose(np.asarray(found, int), expected, atol=1)
