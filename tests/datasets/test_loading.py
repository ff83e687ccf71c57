import pytest
from hypothesis import given
from hypothesis import strategies as st

import mtsm
from mtsm.datasets.splits.assignment import seeded_splits, split_in_name
from mtsm.errors import DatasetError
from mtsm.images.loading import load_image
from tests.helpers import rows_of, write_files


def coco(captions):
    return {
        "images": [{"id": i, "file_name": f"{i}.jpg"} for i in captions],
        "annotations": [{"image_id": i, "caption": c} for i in captions for c in captions[i]],
    }


def test_flickr8k_as_its_two_archives_unpack(tmp_path):
    files = {
        "Flickr8k_text/Flickr8k.token.txt": (
            "\ufeffb.jpg#0\t Two\u2028lines . \r\n\r\na#1.jpg#0\tOne\r\n"
            "b.jpg#1\tAgain\r\nc.jpg#0\tOut"
        ),
        "Flickr8k_text/Flickr8k.lemma.token.txt": "b.jpg#0\tlemma",
        "Flickr8k_text/Flickr_8k.trainImages.txt": "b.jpg\r\n",
        "Flickr8k_text/Flickr_8k.devImages.txt": "a#1.jpg\n",
        "Flickr8k_text/readme.txt": "About this data",
        "Flicker8k_Dataset/b.jpg": "",
    }
    write_files(tmp_path, files)
    for source in tmp_path, tmp_path / "Flickr8k_text", tmp_path / next(iter(files)):
        dataset = mtsm.load_dataset(source)
        assert rows_of(dataset) == [
            ("a#1.jpg", "val", ["One"]),
            ("b.jpg", "train", ["Two\u2028lines .", "Again"]),
            ("c.jpg", None, ["Out"]),
        ]
        assert dataset[1].path == tmp_path / "Flicker8k_Dataset" / "b.jpg"
    assert dataset.split("dev").captions == ["One"]
    with pytest.raises(DatasetError, match=r"no 'test' split. Its splits: train, val"):
        dataset.split("test")


def test_coco_takes_splits_from_file_names_and_images_from_their_folders(tmp_path):
    files = {
        "annotations/captions_train2017.json": coco({1: ["a", "b"]}),
        "annotations/captions_val2017.json": coco({1: ["c"]}),
        "annotations/image_info_test2017.json": {"images": coco({3: []})["images"]},
        "annotations/instances_val2017.json": "not even read",
    }
    write_files(
        tmp_path, files | {"train2017/1.jpg": "", "val2017/1.jpg": "", "test2017/3.jpg": ""}
    )
    dataset = mtsm.load_dataset(tmp_path)
    expected = [("1.jpg", "train", ["a", "b"]), ("1.jpg", "val", ["c"])]
    assert rows_of(dataset) == expected
    assert [one.path.parent.name for one in dataset] == ["train2017", "val2017"]
    assert [one.image_id for one in dataset] == [1, 1]
    alone = mtsm.load_dataset(tmp_path / "annotations" / "captions_val2017.json")
    assert alone[0].path == tmp_path / "val2017" / "1.jpg"
    unlabelled = mtsm.load_dataset(tmp_path / "annotations" / "image_info_test2017.json")
    assert rows_of(unlabelled) == [("3.jpg", "test", [])]


@pytest.mark.parametrize(
    "files",
    [
        {"c.txt": "cats/1.jpg#0\tcat\ndogs/1.jpg#0\tdog", "dogs/1.jpg": ""},
        {"c_train.json": coco({1: ["cat"]}), "c_val.json": coco({1: ["dog"]}), "val/1.jpg": ""},
    ],
)
def test_a_missing_image_does_not_take_anothers_file(tmp_path, files):
    dataset = mtsm.load_dataset(write_files(tmp_path, files))
    assert [one.captions for one in dataset if one.path.exists()] == [("dog",)]


def test_images_inside_a_caption_folder_come_before_those_beside_it(tmp_path, caplog):
    files = {"captioning/c.json": coco({1: ["a"]}), "captioning/in/1.jpg": "", "1.jpg": ""}
    write_files(tmp_path, files | {"captioning/notes.json": "{} {"})
    assert mtsm.load_dataset(tmp_path / "captioning")[0].path.parent.name == "in"
    assert "notes.json is not valid JSON" in caplog.text


def test_karpathy_restval_is_training_data(tmp_path):
    images = [
        {"filepath": "val2014", "filename": "1.jpg", "cocoid": 7, "split": "restval"}
        | {"sentences": [{"raw": "A dog. ", "tokens": ["a", "dog"]}]},
        {"filename": "2.jpg", "split": "test", "sentences": [{"tokens": ["a", "cat"]}]},
    ]
    write_files(tmp_path, {"set/dataset.json": {"images": images}, "photos/1.jpg": ""})
    dataset = mtsm.load_dataset(tmp_path / "set", images=tmp_path / "photos")
    assert rows_of(dataset) == [
        ("2.jpg", "test", ["a cat"]),
        ("val2014/1.jpg", "train", ["A dog."]),
    ]
    assert (dataset[1].image_id, dataset[1].path) == (7, tmp_path / "photos" / "1.jpg")


def test_a_data_set_without_splits_gets_a_seeded_one(tmp_path):
    write_files(tmp_path, {"captions.json": coco({i: ["a", "b"] for i in range(50)})})
    dataset = mtsm.load_dataset(tmp_path)
    assert dataset.splits == {"train": 40, "val": 5, "test": 5}
    assert rows_of(dataset) == rows_of(mtsm.load_dataset(tmp_path))
    assert rows_of(dataset) != rows_of(mtsm.load_dataset(tmp_path, seed=1))


@given(st.lists(st.text(min_size=1), min_size=1, unique=True), st.randoms())
def test_the_seeded_split_ignores_order_and_always_trains(names, random):
    splits = seeded_splits(names, 0)
    assert splits == seeded_splits(random.sample(names, len(names)), 0)
    assert splits.keys() == set(names)
    assert "train" in splits.values()


@pytest.mark.parametrize(
    ("stem", "split"),
    [
        ("captions_val2014", "val"),
        ("Flickr_8k.devImages", "val"),
        ("image_info_test-dev2017", "test"),
        ("captions_trainval", None),
        ("captions_train_val", None),
        ("festival_contest", None),
    ],
)
def test_a_split_is_a_whole_word_of_the_name(stem, split):
    assert split_in_name(stem) == split


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"notes.txt": "hello"}, "Found no caption file"),
        ({"a.json": '{"images": ['}, r"a.json is not valid JSON.*line 1"),
        ({"a.json": coco({1: [None]})}, r"annotations\[0\]: 'caption' must be text"),
        (
            {"a.json": coco({1: []}) | {"annotations": [{"image_id": 1}, {"caption": "a"}]}},
            "no 'caption'",
        ),
        ({"a.json": coco({1: ["a"]}) | {"images": [{"id": 1}]}}, "has no 'file_name'"),
        ({"a.json": {"images": [{"filename": "a", "split": "x", "sentences": []}]}}, "split 'x'"),
        ({"a.json": {"images": [{"id": 1, "file_name": n} for n in "xy"]}}, "its own id"),
        ({"a_train.json": coco({1: ["a"]}), "a_val.json": "{"}, "a_val.json is not valid JSON"),
        ({"a.txt": "a.jpg#0\tfine\nbroken"}, "line 2"),
        ({"a.json": coco({1: ["a"]}), "b.txt": "a.jpg#0\tb"}, "several data sets"),
        ({"a.json": coco({1: ["a"]}), "x/1.jpg": "", "y/1.jpg": ""}, "--images"),
    ],
)
def test_a_fault_is_named(tmp_path, files, message):
    with pytest.raises(DatasetError, match=message):
        mtsm.load_dataset(write_files(tmp_path, files))


def test_every_demo_photograph_is_in_the_wheel():
    dataset = mtsm.demo_dataset()
    assert dataset.splits == {"train": 14, "val": 14}
    assert all(load_image(one.path).size for one in dataset.split("train"))
    assert not set(dataset.split("train").captions) & set(dataset.split("val").captions)


@pytest.mark.parametrize(
    ("name", "splits"),
    [
        ("flickr8k", {"train": 6000, "val": 1000, "test": 1000}),
        ("coco", {"train": 1333, "val": 192}),
        ("formats/karpathy", {"train": 3, "val": 1, "test": 1}),
    ],
)
def test_the_public_data_sets(sample_data, name, splits):
    dataset = mtsm.load_dataset(sample_data / name)
    assert dataset.splits == splits
    assert all(one.path.is_file() and len(one.captions) >= 5 for one in dataset if one.split)
