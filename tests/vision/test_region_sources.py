"""Grid cells, pooled boxes and the other backbone, as settings of the one extractor."""

import itertools
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import mtsm
from mtsm.errors import WeightsError
from mtsm.runtimes import precision
from mtsm.vision import batching
from mtsm.vision.pooling import pool_boxes
from mtsm.vision.preprocessing import crop_pixels, square_images
from tests.helpers import imagenet_normalized, noise_image

IMAGES = [noise_image(0), noise_image(1, 90, 20), noise_image(2, 1, 1)]
CELLS = [[0, 0, 0.5, 0.5], [0.5, 0, 1, 0.5], [0, 0.5, 0.5, 1], [0.5, 0.5, 1, 1]]


def variant(extractor, **changes):
    return mtsm.RegionExtractor(extractor.settings.model_dump() | changes)


def mean_over(feature_map, box, fine=600):
    """Enlarge the map until the box lies on whole cells."""
    rows, columns = (np.arange(fine) * side // fine for side in feature_map.shape[:2])
    x0, y0, x1, y1 = np.round(np.multiply(box, fine)).astype(int)
    return feature_map[rows[y0:y1]][:, columns[x0:x1]].mean(axis=(0, 1), dtype="float64")


def test_pooling_is_the_mean_over_the_boxs_area():
    random = np.random.default_rng(0)
    maps = random.normal(size=(2, 3, 5, 4)).astype("float32")
    starts = random.integers(0, 30, (2, 6, 2))
    boxes = np.concatenate([starts, starts + random.integers(1, 31, starts.shape)], -1) / 60
    pooled = pool_boxes(maps, boxes.astype("float32"))
    for image, region in itertools.product(range(2), range(6)):
        expected = mean_over(maps[image], boxes[image, region])
        np.testing.assert_allclose(pooled[image, region], expected, atol=1e-5)


def test_a_box_with_no_area_gets_the_cell_that_it_lies_in():
    feature_map = np.arange(4, dtype="float32").reshape(1, 2, 2, 1)
    boxes = np.float32([[[0, 0, 0, 0], [0.7, 0.2, 0.7, 0.2], [1, 1, 1, 1]]])
    np.testing.assert_allclose(pool_boxes(feature_map, boxes)[0, :, 0], [0, 1, 3])


@pytest.mark.parametrize("box_features", ["pooled", "crops"])
def test_each_kind_of_region_gets_its_own_feature(extractor, tiny_dinov2, box_features):
    own = variant(extractor, backbone=tiny_dinov2, grid=2, max_regions=7, box_features=box_features)
    (regions,) = own.extract(IMAGES[0])
    (detected,) = extractor.extract(IMAGES[0])
    assert regions.labels == ["whole image", *["grid cell"] * 4, *detected.labels[1:]]
    np.testing.assert_allclose(regions.boxes, [[0, 0, 1, 1], *CELLS, *detected.boxes[1:]])
    assert regions.found == [5, 6]

    # 40 and 32 pixels are cut to whole patches of 7.
    whole, feature_map = own.backbone.describe(
        imagenet_normalized(square_images(IMAGES[0][None], 35))
    )
    expected = [whole[0], *(mean_over(feature_map[0].numpy(), box) for box in regions.boxes[1:])]
    if box_features == "crops":
        crops = crop_pixels(
            tf.constant(IMAGES[0][None]), tf.zeros(2, "int32"), regions.boxes[5:], 28
        )
        expected[5:] = own.backbone.describe(imagenet_normalized(crops))[0]
    np.testing.assert_allclose(regions.features, expected, atol=0.02)


@pytest.mark.parametrize(
    ("changes", "labels"),
    [
        ({"grid": 2}, ["whole image", *["grid cell"] * 4]),
        ({"grid": 2, "whole_image": False}, ["grid cell"] * 4),
        ({"whole_image": False}, ["whole image"]),
    ],
)
def test_without_boxes_there_is_no_detector_and_any_sizes_share_a_batch(extractor, changes, labels):
    own = variant(extractor, boxes=False, detector="not fetched", max_regions=5, **changes)
    with mock.patch.object(batching, "_unpad", wraps=batching._unpad) as batches:
        found = own.extract(IMAGES)
    assert batches.call_count == 1
    for image, together in zip(IMAGES, found, strict=True):
        assert together.labels == labels
        assert own.num_slots == len(labels)
        np.testing.assert_allclose(together.features, own(image[None])["features"][0], atol=1e-5)


def test_a_grid_needs_no_stand_in_for_missing_boxes(extractor):
    own = variant(extractor, grid=1, whole_image=False, threshold=1)
    outputs = own(IMAGES[0][None])
    assert [*map(own.label_name, outputs["labels"][0, : outputs["num_regions"][0]])] == [
        "grid cell"
    ]
    assert not np.any(outputs["features"][0, 1:])


def test_dinov2_survives_serialisation_and_stays_near_float32_in_bfloat16(extractor, tiny_dinov2):
    own = variant(extractor, backbone=tiny_dinov2, boxes=False, grid=1)
    mixed = variant(own, precision="mixed_bfloat16")
    exact, rough = (one.extract(IMAGES[0])[0].features for one in (own, mixed))
    assert 0 < np.abs(exact - rough).max() < 0.1
    twin = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(own.backbone))
    twin.set_weights(own.backbone.get_weights())
    pixels = imagenet_normalized(noise_image(0, 14, 28)[None])
    np.testing.assert_array_equal(twin(pixels), own.backbone(pixels))


def test_an_unknown_backbone_is_named(extractor):
    with pytest.raises(WeightsError, match="'detr'; a backbone is 'resnet' or 'dinov2'"):
        variant(extractor, backbone=extractor.settings.detector).extract(IMAGES[0])


@pytest.mark.parametrize(
    ("flags", "gpus", "expected"),
    [
        ("avx2 avx512f", [], "float32"),
        ("avx512f avx512_bf16 sha_ni", [], "mixed_bfloat16"),
        ("avx512_bf16", ["GPU:0"], "mixed_float16"),
    ],
)
def test_the_precision_suits_the_machine(flags, gpus, expected, tmp_path, monkeypatch):
    (tmp_path / "cpuinfo").write_text(f"flags\t: {flags}\n")
    monkeypatch.setattr(precision, "_CPU_INFO", tmp_path / "cpuinfo")
    with mock.patch.object(tf.config, "get_visible_devices", return_value=gpus):
        assert precision.suitable_precision() == expected


def test_a_file_that_an_iterator_writes_again_is_read_each_time(tiny_dinov2, tmp_path):
    extractor = mtsm.RegionExtractor.from_preset("mtsm-fast", backbone=tiny_dinov2, image_size=35)
    frames = [noise_image(seed) for seed in range(2)]

    def paths():
        for frame in frames:
            Image.fromarray(frame).save(tmp_path / "frame.png")
            yield tmp_path / "frame.png"

    for found, expected in zip(extractor.extract(paths()), extractor.extract(frames), strict=True):
        np.testing.assert_array_equal(found.features, expected.features)
