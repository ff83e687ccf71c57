"""DETR's batches in the export."""

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import mtsm
from mtsm.exporting import regions
from tests.exporting.checks import predict
from tests.helpers import encoded

_SIZES = {"wide": (30, 60), "also wide": (31, 64), "tall": (60, 30)}


def request(*kinds):
    random = np.random.default_rng(0)
    photos = (random.integers(0, 256, (*_SIZES.get(kind, (1, 1)), 3), "uint8") for kind in kinds)
    images = [encoded(Image.fromarray(photo)) for photo in photos]
    return [image if kind in _SIZES else b"no" for image, kind in zip(images, kinds, strict=True)]


def batch_sizes(extractor, images, monkeypatch):
    sizes = []

    def record(extractor, group, chosen):
        sizes.append(len(chosen))
        slots = len(chosen), extractor.num_slots
        return {
            "boxes": tf.zeros((*slots, 4)),
            "labels": tf.zeros(slots, tf.int32),
            "probabilities": tf.zeros(slots),
            "features": tf.zeros((*slots, extractor.backbone.width)),
            "num_regions": tf.zeros(slots[0], tf.int32),
        }

    monkeypatch.setattr(regions, "_batch_regions", record)
    extractor.graph  # noqa: B018 (It builds the networks.)
    regions.extract_regions(extractor, tf.constant(images))
    return sizes


@pytest.mark.slow
def test_each_image_of_a_long_request_gets_what_it_gets_alone(loaded, captioner):
    images = request(*["wide", "tall", "bad", "also wide", "wide"] * 4)
    served = predict(loaded, "with_regions", image_bytes=images)
    assert [bool(error) for error in served["error"]] == [image == b"no" for image in images]
    for index, image in enumerate(images):
        boxes = np.zeros((0, 4)) if image == b"no" else captioner.extractor.extract(image)[0].boxes
        assert served["num_regions"][index] == len(boxes)
        np.testing.assert_allclose(served["boxes"][index, : len(boxes)], boxes, atol=1e-5)
    good = served["error"] == ""
    captions = captioner.caption([image for image in images if image != b"no"])
    np.testing.assert_allclose(served["score"][good], [one.score for one in captions], atol=1e-4)


@pytest.mark.parametrize(
    ("most_pixels", "sizes"), [(10**6, [4, 2, 1, 1]), (3000, [1, 1, 2, 1, 1, 2])]
)
def test_images_of_one_padded_size_share_a_pass_within_a_group(
    extractor, most_pixels, sizes, monkeypatch
):
    monkeypatch.setattr(regions, "_GROUP_PIXELS", most_pixels)
    images = request("wide", "tall", "bad", "also wide", "wide", "tall", "wide", "wide", "wide")
    assert batch_sizes(extractor, images, monkeypatch) == sizes


def test_an_extractors_own_call_is_not_bypassed(extractor):
    class Blind(mtsm.RegionExtractor):
        def call(self, images):
            return super().call(images) | {"num_regions": tf.zeros(1, tf.int32)}

    blind = Blind(extractor.settings)
    blind.build()
    assert regions.extract_regions(blind, tf.constant(request("wide")))["num_regions"] == [0]
