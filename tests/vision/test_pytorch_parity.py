"""The real weights against PyTorch's outputs, which tools/torch_reference.py stored."""

import importlib.resources
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mtsm
from mtsm.settings.seams import BACKBONES
from tools.parity import Parity

REFERENCE = np.load(Path(__file__).with_name("reference.npz"))
PHOTOS = importlib.resources.files("skimage") / "data"


@pytest.fixture(scope="module")
def real():
    extractor = mtsm.RegionExtractor.from_preset("mtsm", whole_image=True)
    extractor.build(None)
    return extractor


@pytest.mark.parametrize("name", ["astronaut.png", "coffee.png", "chelsea.png"])
def test_the_same_tensors_give_the_same_outputs(real, name):
    pixels = np.asarray(Image.open(PHOTOS / name).convert("RGB"))[None, ::2, ::2] / 255
    pixels = ((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).astype("float32")
    outputs = real.detector(pixels) | {"features": np.mean(real.backbone(pixels), axis=(1, 2))}
    for key, value in outputs.items():
        references = REFERENCE[f"{name}/{key}"], REFERENCE[f"{name}/float64_{key}"]
        assert (parity := Parity.of(np.asarray(value[0]), *references)).agrees, (key, parity)


@pytest.mark.parametrize(
    "name", ["facebook/dinov2-small", pytest.param("facebook/dinov2-base", marks=pytest.mark.slow)]
)
def test_dinov2_gives_the_same_tokens(name):
    extractor = mtsm.RegionExtractor.from_preset("mtsm-fast", backbone=name)
    extractor.build(None)
    pixels = np.asarray(Image.open(PHOTOS / "coffee.png"))[None, :392:2, :560:2] / 255
    pixels = ((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).astype("float32")
    whole, feature_map = extractor.backbone.describe(pixels)
    assert feature_map.shape == (1, 14, 20, BACKBONES[name].width)
    tokens = np.vstack([whole, np.reshape(feature_map, (14 * 20, -1))])
    expected = np.load(Path(__file__).with_name("dinov2.npz"))
    assert (
        parity := Parity.of(tokens[::24], expected[name], expected[f"float64_{name}"])
    ).agrees, parity


@pytest.mark.slow
def test_the_same_file_gives_the_same_regions(real):
    regions = real.extract(PHOTOS / "coffee.png")[0]
    centres, sizes = np.split(REFERENCE["coffee.png/sure_boxes"], 2, axis=1)
    corners = np.hstack([centres - sizes / 2, centres + sizes / 2]).clip(0, 1)
    nearest = np.abs(corners[:, None] - regions.boxes[1:]).max(-1).argmin(-1) + 1
    np.testing.assert_allclose(regions.boxes[nearest], corners, atol=0.01)
    labels = [regions.labels[index] for index in nearest]
    assert labels == [real.label_name(i) for i in REFERENCE["coffee.png/sure_labels"]]
    assert {"cup", "spoon"} <= set(labels)
    assert np.corrcoef(regions.features[0], REFERENCE["coffee.png/whole_image"])[0, 1] > 0.995


@pytest.mark.parametrize(
    ("ours", "pytorch", "agrees"),
    [(9e-4, 0, True), (2e-3, 1e-3, True), (2e-3, 6e-4, False), (np.nan, 1, False)],
)
def test_the_tolerance_grows_only_with_pytorchs_own_rounding(ours, pytorch, agrees):
    assert Parity.of(np.array([0, -ours]), np.array([pytorch, 0]), np.zeros(2)).agrees == agrees
