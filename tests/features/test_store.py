import json

import numpy as np
import pytest

import mtsm
from mtsm.config import FeatureSettings
from mtsm.errors import StoreError
from mtsm.features.store import default_store_path
from tests.helpers import random_boxes

SETTINGS = FeatureSettings()


def regions(seed):
    random, count = np.random.default_rng(seed), 1 + seed % 4
    labels = [f"label {seed} {index}" for index in range(count)]
    probabilities = random.random(count, "float32")
    return mtsm.Regions(
        random_boxes(random, count), labels, probabilities, random.random((count, 6))
    )


def test_two_writers_regions_come_back_in_any_order(tmp_path):
    first, second = mtsm.FeatureStore(tmp_path, SETTINGS), mtsm.FeatureStore(tmp_path, SETTINGS)
    first.add({str(seed): regions(seed) for seed in range(5)})
    second.add({str(seed): regions(seed) for seed in range(4, 9)})
    store = mtsm.FeatureStore(tmp_path)
    assert (len(store), store.settings) == (9, SETTINGS)
    for seed in np.random.default_rng(0).permutation(9):
        read, written = store[str(seed)], regions(seed)
        assert read.labels == written.labels
        np.testing.assert_array_equal(read.boxes, written.boxes)
        np.testing.assert_array_equal(read.probabilities, written.probabilities)
        np.testing.assert_array_equal(
            read.features, written.features.astype("float16"), strict=True
        )


def test_other_settings_are_refused_by_name(tmp_path):
    mtsm.FeatureStore(tmp_path, SETTINGS)
    with pytest.raises(StoreError, match=r"features.threshold is 0.7 there and 0.5 here"):
        mtsm.FeatureStore(tmp_path, FeatureSettings(threshold=0.5))


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(StoreError, match="not a feature store"):
        mtsm.FeatureStore(tmp_path, SETTINGS)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "store.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(StoreError, match=r"version 99.*Upgrade"):
        mtsm.FeatureStore(tmp_path)


def test_a_cut_off_shard_counts_as_missing(tmp_path, caplog):
    mtsm.FeatureStore(tmp_path, SETTINGS).add({"a": regions(0)})
    (shard,) = tmp_path.glob("shards/*")
    shard.write_bytes(shard.read_bytes()[:-4])
    assert "a" not in mtsm.FeatureStore(tmp_path)
    assert shard.name in caplog.text


def test_the_cache_has_one_store_for_each_set_of_feature_settings():
    paths = {name: default_store_path(preset.features) for name, preset in mtsm.PRESETS.items()}
    assert paths["mtsm"] == paths["transformer"] != paths["mtsm-small"]
