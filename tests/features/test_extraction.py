import shutil
from unittest import mock

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

import mtsm
from mtsm.errors import DatasetError
from mtsm.features.extraction import summarize
from tests import profiles
from tests.helpers import encoded, flip_a_bit, noise_image, write_files


def test_the_store_holds_each_images_own_regions(colours, extractor, store):
    for example, regions in zip(colours, extractor.extract(e.path for e in colours), strict=True):
        np.testing.assert_allclose(store[example.key()].features, regions.features, atol=5e-3)


def test_an_interrupted_extraction_goes_on(colours, extractor, tmp_path, monkeypatch):
    counts, extract = [], extractor.extract

    def interrupted_once(images):
        counts.append(len(images))
        if len(counts) == 2:
            raise KeyboardInterrupt
        return extract(images)

    monkeypatch.setattr(extractor, "extract", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        mtsm.extract_features(colours, extractor, tmp_path)
    assert len(mtsm.FeatureStore(tmp_path)) == 16
    for _ in range(2):
        assert len(mtsm.extract_features(colours, extractor, tmp_path)) == 24
    assert counts == [16, 8, 8]


def test_only_what_is_new_changed_or_damaged_is_extracted(colours_folder, extractor, tmp_path):
    dataset = mtsm.load_dataset(shutil.copytree(colours_folder, tmp_path / "data"))

    def extracted(dataset):
        with mock.patch.object(extractor, "extract", wraps=extractor.extract) as extract:
            store = mtsm.extract_features(dataset, extractor, tmp_path / "store")
        assert all(len(store[one.key()]) for one in dataset)
        return sum(len(call.args[0]) for call in extract.call_args_list)

    assert extracted(dataset.take(20)) == 20
    (shard,) = tmp_path.glob("store/shards/*")
    assert extracted(dataset) == 4
    Image.fromarray(noise_image(99)).save(dataset[0].path)
    assert extracted(dataset) == 1
    flip_a_bit(shard, 0.9)
    assert [extracted(dataset), extracted(dataset)] == [19, 0]


def test_bad_images_are_named_and_passed_over(colours_folder, extractor, tmp_path, caplog):
    folder = shutil.copytree(colours_folder, tmp_path / "data")
    (folder / "images" / "00_red.png").unlink()
    (folder / "images" / "01_green.png").write_text("not an image")
    dataset = mtsm.load_dataset(folder)
    store = mtsm.extract_features(dataset, extractor, tmp_path / "store")
    assert "00_red.png does not exist" in caplog.text
    assert "01_green.png is not an image" in caplog.text
    summary = "22 images (2 passed over), 2.0 boxes an image, 0.0% with none"
    assert str(summarize(dataset, store)) == summary


def test_the_whole_image_is_not_counted_as_a_box(colours, extractor, tmp_path):
    store = mtsm.FeatureStore(tmp_path, extractor.settings)
    for example, labels in zip(colours, (["whole image"], ["cat"] * 3), strict=False):
        ones = np.ones((len(labels), 4))
        store.add({example.key(): mtsm.Regions(ones, labels, ones[:, 0], ones)})
    assert str(summarize(colours.take(2), store)) == "2 images, 1.5 boxes an image, 50.0% with none"


@pytest.mark.parametrize("present", [0, 2])
def test_mostly_missing_images_are_one_error(colours, extractor, tmp_path, caplog, present):
    for example in colours.take(present):
        shutil.copy(example.path, tmp_path)
    with pytest.raises(DatasetError, match=rf"{24 - present} of the 24 images.*--images"):
        mtsm.extract_features(mtsm.load_dataset(colours.source, images=tmp_path), extractor)
    assert not caplog.text


def test_an_earlier_release_s_features_are_renewed_where_it_misread_the_image(extractor, tmp_path):
    profile = profiles.rgb_profile(profiles.PROPHOTO, profiles.gamma(1.8))
    image = Image.fromarray(noise_image(0))
    files = {"plain.png": encoded(image), "wide.png": encoded(image, icc_profile=profile)}
    write_files(
        tmp_path / "data", files | {"captions.csv": "image,caption\nplain.png,a\nwide.png,b"}
    )
    plain, wide = dataset = mtsm.load_dataset(tmp_path / "data")
    (old,), store = (
        extractor.extract(plain.path),
        mtsm.FeatureStore(tmp_path / "store", extractor.settings),
    )
    store.use_source(extractor.source_digest())
    with mock.patch("time.time_ns", return_value=0):  # Its shards have no time.
        store.add({plain.key(): old, wide.key(): old})

    with mock.patch.object(extractor, "extract", wraps=extractor.extract) as extract:
        for _ in range(2):
            mtsm.extract_features(dataset, extractor, store.path)
    assert [len(call.args[0]) for call in extract.call_args_list] == [1]
    found = mtsm.FeatureStore(store.path)[wide.key()].features
    np.testing.assert_allclose(found, extractor.extract(wide.path)[0].features, atol=5e-3)
    assert np.abs(found - old.features).max() > 0.02


def test_a_backbone_s_folder_with_new_weights_gives_new_features(colours, tiny_dinov2, tmp_path):
    folder, few = shutil.copytree(tiny_dinov2, tmp_path / "backbone"), colours.take(1)

    def stored():
        extractor = mtsm.RegionExtractor({"backbone": str(folder), "boxes": False})
        return mtsm.extract_features(few, extractor)[few[0].key()].features

    before, weights = stored(), safetensors.numpy.load_file(folder / "model.safetensors")
    weights["layernorm.bias"] += 1
    safetensors.numpy.save_file(weights, tmp_path / "new")
    (tmp_path / "new").replace(folder / "model.safetensors")
    np.testing.assert_allclose(stored(), before + 1, atol=5e-3)
