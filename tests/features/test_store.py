import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mtsm
from mtsm.errors import StoreError
from mtsm.features.shard import Shard
from mtsm.features.store import default_store_path
from mtsm.settings.groups import FeatureSettings
from tests.helpers import flip_a_bit, random_boxes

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
        assert_holds(store, str(seed), seed)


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


def assert_holds(store, key, seed):
    read, written = store[key], regions(seed)
    assert read.labels == written.labels
    np.testing.assert_array_equal(read.boxes, written.boxes)
    np.testing.assert_array_equal(read.probabilities, written.probabilities)
    np.testing.assert_array_equal(read.features, written.features.astype("float16"), strict=True)


@given(st.lists(st.text(), min_size=1, max_size=12, unique=True), st.randoms())
def test_any_keys_in_any_shards_come_back(tmp_path_factory, keys, random):
    folder = tmp_path_factory.mktemp("store")
    for _ in range(3):
        chosen = random.sample(list(enumerate(keys)), random.randint(0, len(keys)))
        mtsm.FeatureStore(folder, SETTINGS).add({key: regions(seed) for seed, key in chosen})
    store = mtsm.FeatureStore(folder)
    store.add({key: regions(seed) for seed, key in enumerate(keys) if key not in store})
    assert set(store) == set(keys)
    for seed, key in enumerate(keys):
        assert_holds(store, key, seed)


def test_no_flipped_bit_goes_into_a_region(tmp_path):
    mtsm.FeatureStore(tmp_path, SETTINGS).add({"a": regions(0), "b": regions(1)})
    (shard,) = tmp_path.glob("shards/*")
    whole, noticed = shard.read_bytes(), 0
    for place in range(len(whole)):
        shard.write_bytes(
            whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :]
        )
        store = mtsm.FeatureStore(tmp_path)
        store.verify(store)
        noticed += not len(store)
        for key in store:
            assert_holds(store, key, "ab".index(key))
    assert noticed > 0.95 * (len(whole) - len("written source") - 19)  # The time has 19 digits.


def test_a_damaged_shard_is_not_read_and_gives_way_to_a_whole_copy(tmp_path):
    for _ in range(2):
        mtsm.FeatureStore(tmp_path, SETTINGS).add({"a": regions(0)})
    flip_a_bit(max(tmp_path.glob("shards/*"), key=lambda path: Shard(path).written), 1)
    store = mtsm.FeatureStore(tmp_path)
    with pytest.raises(StoreError, match="damaged"):
        store["a"]
    store.verify(["a"])
    assert_holds(store, "a", 0)
    assert_holds(mtsm.FeatureStore(tmp_path), "a", 0)


def test_of_several_settings_at_once_one_gets_the_folder(tmp_path):
    together = threading.Barrier(4)

    def create(threshold):
        together.wait()
        try:
            return mtsm.FeatureStore(tmp_path, FeatureSettings(threshold=threshold)).settings
        except StoreError:
            return None

    with ThreadPoolExecutor(4) as pool:
        winners = list(filter(None, pool.map(create, [0.1, 0.2, 0.3, 0.4])))
    assert winners == [mtsm.FeatureStore(tmp_path).settings]


def test_the_cache_has_one_store_for_each_set_of_feature_settings():
    paths = {name: default_store_path(preset.features) for name, preset in mtsm.PRESETS.items()}
    assert paths["mtsm"] == paths["transformer"] != paths["mtsm-small"]
