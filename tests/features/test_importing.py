import base64
import dataclasses
from pathlib import Path

import h5py
import numpy as np
import pytest

import mtsm
from mtsm.errors import DatasetError, StoreError
from mtsm.features.importing import importer
from tests.helpers import random_boxes

RANDOM = np.random.default_rng(0)
SIZE = np.array([640, 480] * 2, "float32")
FEATURES = {str(key): RANDOM.random((key, 16), "float32") for key in (3, 7, 60)}
BOXES = {key: random_boxes(RANDOM, len(rows)) for key, rows in FEATURES.items()}
for boxes in BOXES.values():
    boxes[0] = [0, 0, 1, 1]  # So that their extent is the image's size.


def write_folders(folder, boxes="box_relative", scale=1, compressed=False):
    for name in "att", boxes, "fc":
        (folder / f"cocobu_{name}").mkdir()
    for key, rows in FEATURES.items():
        if compressed:
            np.savez_compressed(folder / "cocobu_att" / key, feat=rows)
        else:
            np.save(folder / "cocobu_att" / key, rows)
        np.save(folder / "cocobu_fc" / key, rows.mean(0))
        np.save(folder / f"cocobu_{boxes}" / key, BOXES[key] * scale)
    return folder


def write_npz(folder):
    for key, rows in FEATURES.items():
        unread = np.array({"a": "pickled value"})
        np.savez(
            folder / key, x=rows, bbox=BOXES[key] * SIZE, image_w=640, image_h=480, info=unread
        )
    return folder


def tsv_line(key, rows, boxes, wrap=bytes.decode):
    arrays = [wrap(base64.b64encode(np.float32(x).tobytes())) for x in (boxes, rows)]
    return "\t".join([key, "640", "480", str(len(rows)), *arrays]) + "\r\n"


def write_tsv(folder):
    for part, (key, wrap) in enumerate(zip(FEATURES, [bytes.decode, str, str], strict=True)):
        line = tsv_line(key, FEATURES[key], BOXES[key] * SIZE, wrap)
        (folder / f"train.tsv.{part}").write_text(line)
    return folder


def write_hdf5(folder):
    with h5py.File(folder / "coco_detections.hdf5", "w") as file:
        for key, rows in FEATURES.items():
            file[f"{key}_features"], file[f"{key}_boxes"] = rows, BOXES[key] * SIZE
            file[f"{key}_cls_prob"] = np.zeros((len(rows), 5))
    return folder / "coco_detections.hdf5"


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    return tmp_path / "source"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "store"


@pytest.mark.parametrize(
    "write",
    [
        write_folders,
        lambda folder: write_folders(folder, "box", SIZE, compressed=True) / "cocobu_att",
        write_npz,
        write_tsv,
        write_hdf5,
    ],
)
def test_every_format_gives_the_same_store(write, source, out):
    mtsm.import_features(write(source), out)
    store = mtsm.FeatureStore(out)
    assert set(store) == FEATURES.keys()
    for key, rows in FEATURES.items():
        np.testing.assert_array_equal(store[key].features, rows.astype("float16"))
        np.testing.assert_allclose(store[key].boxes, BOXES[key], atol=1e-6)


def test_pixels_are_divided_by_the_images_size_and_bad_lines_are_named(source, out, caplog):
    rows, box = np.ones((1, 16)), [[64, 48, 320, 481]]
    lines = {
        "good": tsv_line("1", rows, box),
        "not finite": tsv_line("2", rows * np.nan, box),
        "too large": tsv_line("3", rows * 1e6, box),
        "8 wide": tsv_line("4", rows[:, :8], box),
        "not [x0, y0, x1, y1]": tsv_line("5", rows, [[300, 200, 50, 50]]),
        "5 columns": tsv_line("6", rows, box).rpartition("\t")[0],
    }
    (source / "a.tsv").write_text("".join(lines.values()))
    store = mtsm.import_features(source / "a.tsv", out)
    assert list(store) == ["1"]
    np.testing.assert_allclose(store["1"].boxes, [[0.1, 0.1, 0.5, 1]])
    for number, (reason, message) in enumerate(zip(list(lines)[1:], caplog.messages, strict=True)):
        assert f"a.tsv, line {number + 2} is passed over" in message
        assert reason in message


def test_a_pickle_is_not_loaded_and_missing_boxes_are_announced(source, out, caplog):
    np.save(source / "1.npy", np.array([{"a": 1}]))
    (source / "2.npz").write_bytes(b"PK\x03\x04 cut off")
    np.save(source / "3.npy", np.ones((2, 2, 16)))
    store = mtsm.import_features(source, out)
    assert list(store) == ["3"]
    assert store["3"].boxes.tolist() == [[0, 0, 1, 1]] * 4
    assert "1 images have no boxes" in caplog.text


def test_it_streams_and_goes_on_but_never_mixes_sources(source, out, monkeypatch, store):
    monkeypatch.setattr(importer, "_SHARD_BYTES", 1)
    mtsm.import_features(write_tsv(source) / "train.tsv.0", out, name="mine")
    assert mtsm.import_features(source, out).settings.imported == "mine"
    assert len(list(out.glob("shards/*"))) == 3
    (source / "other.tsv").write_text(tsv_line("3", FEATURES["3"] + 1, BOXES["3"]))
    with pytest.raises(StoreError, match="the id 3, which has other features"):
        mtsm.import_features(source, out)
    with pytest.raises(StoreError, match="imported is None there"):
        mtsm.import_features(source, store.path)


def test_images_are_found_by_id_or_name_and_cut_to_the_presets_regions(source, out):
    store = mtsm.import_features(write_hdf5(source), out)
    examples = [("a.jpg", 3), ("val/7.jpg", "val/7.jpg"), ("60.png", 1), ("9.jpg", 9)]
    dataset = mtsm.Dataset(
        tuple(mtsm.Example(name, key, "train", ("a",), Path(name)) for name, key in examples),
        "test",
        Path("captions.json"),
    )
    extractor = mtsm.RegionExtractor.from_preset("fc4", imported="bottom-up")
    cut = mtsm.extract_features(dataset, extractor, store)
    assert list(map(cut.key_of, dataset)) == ["3", "7", "60", None]
    assert (len(cut["60"].features), len(store["60"].features)) == (50, 60)
    twin = dataclasses.replace(dataset[1], name="test/7.jpg", image_id="test/7.jpg")
    crossed = dataclasses.replace(dataset[1], image_id=3)
    for wrong, message in [
        ((dataset[1], twin), "both get"),
        ((crossed,), "3 or 7"),
        ((dataset[3],), "lacks 1 of the 1"),
    ]:
        with pytest.raises(DatasetError, match=message):
            mtsm.extract_features(dataclasses.replace(dataset, examples=wrong), extractor, store)
