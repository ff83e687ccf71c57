import shutil
from unittest import mock

import numpy as np
import pytest
from PIL import Image

import mtsm
from mtsm.errors import DatasetError
from mtsm.features.extraction import summarize
from tests.helpers import flip_a_bit, noise_image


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
