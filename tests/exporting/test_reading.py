"""The graph's image reader, held to Pillow pixel for pixel."""

import hypothesis
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies
from PIL import Image

from mtsm.exporting.images import jpeg
from mtsm.exporting.images.reading import explain, read_image
from mtsm.images.finding import walk_images
from mtsm.images.loading import load_image
from tests.exporting import samples
from tests.helpers import encoded, noise_image


@pytest.fixture(scope="module")
def read():
    @tf.function(input_signature=[tf.TensorSpec((), tf.string)], autograph=False)
    def traced(data):
        pixels, outcome = read_image(data)
        return pixels, explain(outcome[None])[0]

    def read(data):
        pixels, error = traced(data)
        return pixels.numpy(), error.numpy().decode()

    return read


def assert_as_pillow(read, data, name):
    pixels, error = read(data)
    assert error == "", name
    # The two round CMYK's products and a profile's curves differently.
    tolerance = 2 if "profile of" in name else "cmyk" in name
    np.testing.assert_allclose(pixels, load_image(data), atol=tolerance, err_msg=name)


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("name", samples.GOOD)
def test_pixels_are_the_command_lines(read, name):
    assert_as_pillow(read, samples.GOOD[name], name)


def test_the_public_samples_pixels_are_the_command_lines(read, sample_data):
    paths = [path for path in walk_images(sample_data / "images") if path.suffix != ".tif"]
    assert len(paths) > 20
    for path in paths:
        assert_as_pillow(read, path.read_bytes(), path.name)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_undone(read, orientation):
    for kind in "PNG", "WEBP":
        data = samples.oriented(samples.RGB, orientation, kind, lossless=True)
        np.testing.assert_array_equal(read(data)[0], samples.RGB, err_msg=kind)
    assert_as_pillow(read, samples.oriented(samples.RGB, orientation, "JPEG"), "jpeg")


def test_a_bad_image_gets_its_own_fault(read):
    for data, message in samples.BAD:
        pixels, error = read(data)
        assert pixels.size == 0
        assert message in error, data[:30]


def test_a_64_megapixel_photo_is_read(read):
    pixels, error = read(encoded(Image.new("L", (9248, 6936), 90), "JPEG"))
    assert (pixels.shape, pixels[-1, -1, 0], error) == ((6936, 9248, 3), 90, "")


@hypothesis.settings(max_examples=300)
@hypothesis.given(strategies.sampled_from(list(samples.GOOD.values())), strategies.randoms())
def test_no_damage_makes_the_graph_fail(read, data, random):
    damaged = bytearray(data[: random.choice([len(data), random.randrange(len(data)), 40])])
    for _ in range(random.randrange(4) if damaged else 0):
        damaged[random.randrange(min(len(damaged), 120))] = random.choice([0, 1, 2, 127, 255])
    pixels, error = read(bytes(damaged))
    assert bool(pixels.size) != bool(error)


@pytest.mark.parametrize(
    ("size", "reduced"),
    [
        ((63, 200), (63, 200)),
        ((65, 201), (33, 101)),
        ((301, 130), (76, 33)),
        ((700, 900), (88, 113)),
    ],
)
def test_a_reduced_jpeg_has_the_same_pixels_on_both_sides(size, reduced):
    data = encoded(Image.fromarray(noise_image(0, *size)), "JPEG")
    pixels = load_image(data, min_side=32)
    assert pixels.shape[:2] == reduced
    np.testing.assert_array_equal(jpeg.decode(tf.constant(data), 32), pixels)
