import numpy as np
import pytest

import mtsm
from mtsm.errors import DatasetError


def epoch_order(batches):
    return [float(row.sum()) for batch in batches.as_numpy_iterator() for row in batch["features"]]


def test_each_image_comes_once_with_its_own_regions_and_captions(colours, store, vocabulary):
    batches = mtsm.make_batches(colours, store, vocabulary, batch_size=5)
    assert len(batches) == 5
    by_features = {store[one.key()].features.tobytes(): one for one in colours}
    for batch in batches.as_numpy_iterator():
        for index, real in enumerate(batch["region_mask"]):
            example = by_features.pop(batch["features"][index, real].astype("float16").tobytes())
            np.testing.assert_array_equal(batch["boxes"][index, real], store[example.key()].boxes)
            captions = [np.trim_zeros(row).tolist() for row in batch["token_ids"][index] if row[0]]
            assert captions == vocabulary.encode_all(example.captions)
    assert not by_features


def test_the_order_depends_on_the_seed_and_the_epoch_alone(colours, store, vocabulary):
    def batches(**options):
        return mtsm.make_batches(colours, store, vocabulary, **{"batch_size": 5} | options)

    from_the_start = batches()
    first, second = epoch_order(from_the_start), epoch_order(from_the_start)
    assert first != second
    assert first == epoch_order(batches(batch_size=7))
    assert second == epoch_order(batches(initial_epoch=1))
    assert first != epoch_order(batches(seed=1))
    assert epoch_order(batches(shuffle=False)) == epoch_order(batches(shuffle=False, seed=1))


def test_an_epoch_has_no_autotuner_to_wait_for(colours, store, vocabulary):
    assert mtsm.make_batches(colours, store, vocabulary).options().autotune.enabled is False


def test_images_that_the_store_lacks_are_named(colours, store, vocabulary, tmp_path, caplog):
    partial = mtsm.FeatureStore(tmp_path, store.settings)
    with pytest.raises(DatasetError, match="Extract its features"):
        mtsm.make_batches(colours, partial, vocabulary)
    partial.add({one.key(): store[one.key()] for one in colours.take(23)})
    assert len(epoch_order(mtsm.make_batches(colours, partial, vocabulary))) == 23
    assert colours[23].name in caplog.text
