"""Folders as people have them."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mtsm
from mtsm.errors import DatasetError
from tests.helpers import rows_of, write_files

ENTRIES = [
    {"file_name": "a.jpg", "text": ["A dog", "A pup"]},
    {"file_name": "b.jpg", "text": "A cat"},
]
LINES = "\n".join(map(json.dumps, ENTRIES))
PLAIN = [("a.jpg", "train", ["A dog", "A pup"]), ("b.jpg", "train", ["A cat"])]


def load(folder, files, name="", **options):
    return mtsm.load_dataset(write_files(folder, files) / name, **options)


@pytest.mark.parametrize(
    "files",
    [
        {"metadata.jsonl": LINES},
        {"metadata.jsonl": ("\r\n" + LINES.replace("\n", ",\r\n\r\n")).encode("utf-16")},
        {"metadata.jsonl": ENTRIES},
        {"data/deeper/metadata.jsonl": LINES},
        {"captions.json": ENTRIES},
        {"captions.json": {key: [entry[key] for entry in ENTRIES] for key in ENTRIES[0]}},
        {"c.json": {key: {"0": ENTRIES[0][key], "1": ENTRIES[1][key]} for key in ENTRIES[0]}},
        {"a.txt": "A dog\nA pup", "b.txt": "A cat", "notes.txt": "a.jpg is blurry"},
        {"a.txt": "A dog\nA pup", "b.txt": "A cat", "a.json": {"url": "a.jpg", "caption": "A"}},
        {"captions.json": {entry["file_name"]: entry["text"] for entry in ENTRIES}},
        {"metadata.csv": "file_name,text\na.jpg,A dog\nb.jpg,A cat\na.jpg,A pup"},
        {"a.txt": "\ufeffA dog\r\n\r\nA pup\r\n", "b.jpg.txt": "A cat", "notes.txt": "Read me"},
        {
            "a.TXT": "A dog\nA pup".encode("utf-16"),
            "b.caption": "A cat",
            "prices.csv": "x,1\ny,2,3",
        },
    ],
)
def test_every_form_gives_the_same_records(tmp_path, files):
    folder = (tmp_path / next(iter(files))).parent
    write_files(folder, {"a.jpg": "", "b.jpg": ""})
    dataset = load(tmp_path, files)
    assert rows_of(dataset) == PLAIN
    assert [one.path for one in dataset] == [folder / "a.jpg", folder / "b.jpg"]


@pytest.mark.parametrize(
    "files",
    [
        {
            "train/metadata.csv": "file_name,text\n0.jpg,A dog",
            "validation/metadata.jsonl": {"file_name": "0.jpg", "caption": "A cat"},
        },
        {"metadata.csv": "file_name,text\ntrain/0.jpg,A dog\nvalidation/0.jpg,A cat"},
        {"train/0.txt": "A dog", "validation/0.txt": "A cat"},
        {"train.csv": "train/0.jpg,A dog", "dev.csv": "validation/0.jpg,A cat"},
    ],
)
def test_folders_and_files_name_their_splits(tmp_path, files):
    dataset = load(tmp_path, files | {"train/0.jpg": "", "validation/0.jpg": ""})
    expected = [("train/0.jpg", "train", ["A dog"]), ("validation/0.jpg", "val", ["A cat"])]
    assert rows_of(dataset) == expected
    assert [one.path for one in dataset] == [tmp_path / one.name for one in dataset]


def test_a_file_called_test_is_a_split_only_beside_another(tmp_path):
    assert load(tmp_path, {"test.csv": "a.jpg,A dog"}, "test.csv").splits == {"train": 1}
    assert load(tmp_path, {"train.csv": "b.jpg,A cat"}, "test.csv").splits == {"test": 1}


@pytest.mark.parametrize(
    ("files", "splits"),
    [
        ({"c.csv": "a.jpg,A\nb.jpg,B", "train_images/a.jpg": "", "test/b.jpg": ""}, "train test"),
        ({"c.csv": "in/a.jpg,A\nin/b.jpg,B", "train.txt": "a", "val.txt": "b.jpg"}, "train val"),
        ({"c.csv": "dev/a.jpg,A\ndev/b.jpg,B"}, "train train"),
        (
            {
                "train.csv": "a.jpg,A",
                "test.csv": "id,image\n1,b.jpg",
                "sample_submission.csv": "b.jpg,x",
            },
            "train",
        ),
    ],
)
def test_splits_in_a_folder_that_is_itself_called_test(tmp_path, files, splits):
    assert [one.split for one in load(tmp_path / "test", files)] == splits.split()


def test_a_caption_beside_its_image_is_no_token_file(tmp_path):
    assert load(tmp_path, {"a.jpg": "", "a.txt": "item#12 in red"}).captions == ["item#12 in red"]


def test_without_their_splits_two_files_images_stay_their_own(tmp_path):
    files = {
        "train.csv": "1.jpg,A dog",
        "test.csv": "1.jpg,A cat",
        "train/1.jpg": "",
        "test/1.jpg": "",
    }
    dataset = load(tmp_path, files, split_column="none")
    assert {one.path.parent.name: one.captions[0] for one in dataset} == {
        "train": "A dog",
        "test": "A cat",
    }


def test_a_missing_image_does_not_take_one_from_another_products_folder(tmp_path):
    files = {"c.csv": "dogs/1.jpg,A dog\ndogs/2.jpg,A pup", "dogs/2.jpg": "", "cats/1.jpg": ""}
    assert [one.path.exists() for one in load(tmp_path, files)] == [False, True]


def test_folders_that_differ_in_case_stay_apart(tmp_path):
    files = {"c.csv": "Dog/1.jpg,A\ndog/1.jpg,B", "in/Dog/1.jpg": "", "in/dog/1.jpg": ""}
    assert [one.path.parent.name for one in load(tmp_path, files)] == ["Dog", "dog"]


def test_a_table_takes_flickr8ks_lists(tmp_path):
    files = {"captions.txt": "image,caption\na.jpg,A\nb.jpg,B", "Flickr_8k.devImages.txt": "b.jpg"}
    assert load(tmp_path, files | {"Flickr_8k.trainImages.txt": "a.jpg"}).splits == {
        "train": 1,
        "val": 1,
    }


def test_a_published_format_comes_before_the_tables_beside_it(tmp_path, caplog):
    files = {"text/tokens.txt": "a.jpg#0\tA dog", "text/Expert.txt": "a.jpg\tb.jpg#2\t1\t1"}
    assert load(tmp_path, files).captions == ["A dog"]
    assert not caplog.text
    assert load(tmp_path, {"mine.csv": "a.jpg,A cat"}).captions == ["A dog"]
    assert "mine.csv. To read that, name it" in caplog.text
    assert mtsm.load_dataset(tmp_path, caption_columns=2).captions == ["A cat"]
    with pytest.raises(DatasetError, match="--group-column is for tables"):
        load(
            tmp_path,
            {"c.json": {"images": [{"id": 1, "file_name": "a"}]}},
            "c.json",
            group_column=1,
        )


def test_two_tables_are_one_data_set_only_if_they_agree(tmp_path):
    assert len(load(tmp_path, {"a.csv": "a.jpg,A dog", "a.tsv": "a.jpg\tA dog"})) == 1
    with pytest.raises(DatasetError, match="several data sets"):
        load(tmp_path, {"b.csv": "a.jpg,A cat"})


def test_an_image_without_its_text_file_is_named(tmp_path, caplog):
    assert len(load(tmp_path, {"a.jpg": "", "a.txt": "A dog", "in/b.jpg": ""})) == 1
    assert "b.jpg" in caplog.text


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("img_1.jpg", "photos/IMG_1.JPG"),
        ("caf\u00e9.jpg", "cafe\u0301.jpg"),
        ("data/train/1.jpg", "train/1.jpg"),
        ("v1.2", "v1.2.heic"),
        ("D:\\new\\a.jpg", "new/a.jpg"),
        ("a\\b.jpg", "a\\b.jpg"),
    ],
)
def test_a_name_finds_its_file_as_on_the_machine_that_wrote_it(tmp_path, name, file):
    files = {"c.csv": f"image,caption\n{name},A dog", file: ""}
    old = {"old/a.jpg": ""} if ":" in name else {}
    assert load(tmp_path, files | old)[0].path == tmp_path / file


def test_a_missing_image_does_not_take_one_that_differs_in_case(tmp_path):
    dataset = load(tmp_path, {"c.csv": "A.jpg,A dog\na.jpg,A cat", "a.jpg": ""})
    assert [one.path.name for one in dataset] == ["A.jpg", "a.jpg"]


def test_an_absolute_path_is_followed_unless_images_are_named(tmp_path):
    files = {"text/c.csv": f"{tmp_path}/far/a.jpg,A dog", "far/a.jpg": "", "near/a.jpg": ""}
    assert load(tmp_path, files, "text")[0].path == tmp_path / "far" / "a.jpg"
    assert load(tmp_path, {}, "text", images=tmp_path / "near")[0].path.parent.name == "near"


def test_ids_as_text_or_with_a_point_and_windows_paths_in_coco(tmp_path):
    images = [{"id": 7.0, "file_name": "in\\a.jpg"}]
    files = {"c.json": {"images": images, "annotations": [{"image_id": "7", "caption": "A dog"}]}}
    (one,) = load(tmp_path, files | {"in/a.jpg": ""})
    assert (one.image_id, one.captions, one.path.is_file()) == (7, ("A dog",), True)


def test_an_image_in_two_of_flickr8ks_lists_is_named(tmp_path, caplog):
    files = {"a.txt": "a.jpg#0\tx", "trainImages.txt": "a.jpg", "testImages.txt": "a.jpg"}
    assert load(tmp_path, files).splits == {"train": 1, "test": 1}
    assert "two splits" in caplog.text


@given(st.lists(st.lists(st.text().map(lambda t: f"A{t}.")), min_size=1, max_size=4), st.booleans())
def test_any_captions_come_back_from_each_json_format(tmp_path_factory, captions, is_ascii):
    own = dict(enumerate(captions))
    documents = [
        {
            "images": [{"id": i, "file_name": f"{i}.jpg"} for i in own],
            "annotations": [{"image_id": i, "caption": c} for i in own for c in own[i]],
        },
        {
            "images": [
                {"filename": f"{i}.jpg", "sentences": [{"raw": c} for c in own[i]]} for i in own
            ]
        },
    ]
    lines = [{"file_name": f"{i}.jpg", "text": own[i]} for i in own]
    texts = [json.dumps(document, ensure_ascii=is_ascii) for document in documents]
    texts.append("\n".join(json.dumps(line, ensure_ascii=is_ascii) for line in lines))
    for text in texts:
        dataset = load(tmp_path_factory.mktemp("json"), {"c.json": text}, "c.json")
        assert [list(one.captions) for one in dataset] == captions
