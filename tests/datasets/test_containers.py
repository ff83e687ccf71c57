"""Parquet files, WebDataset shards, DataFrames and pairs, against the same images as files."""

import io
import json
import random
import tarfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import mtsm
from mtsm.datasets import reading
from mtsm.errors import DatasetError
from mtsm.images.loading import load_image
from tests.helpers import call, encoded, noise_image, rows_of, write_files

RED, BLUE = (encoded(Image.new("RGB", (8, 8), colour)) for colour in ("red", "blue"))


def write_parquet(path, rows, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path, **options)
    return path


def write_tar(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w" if path.suffix == ".tar" else "w:gz") as archive:
        for name, data in members:
            data = data if isinstance(data, bytes) else data.encode()
            header = tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return path


def shuffled(examples):
    return random.Random(0).sample(list(examples), len(examples))


def as_parquet(dataset, folder, row_group_size=5):
    for split in dataset.splits:
        rows = [
            {"image": {"bytes": one.path.read_bytes(), "path": one.name}, "caption": one.captions}
            for one in shuffled(dataset.split(split))
        ]
        path = folder / "data" / f"{split}-00000-of-00001.parquet"
        write_parquet(path, rows, row_group_size=row_group_size)


def as_row_per_caption(dataset, folder):
    rows = [
        {"jpg": one.path.read_bytes(), "filename": one.name, "text": text, "split": one.split}
        | {"embedding": [0.5] * 4}
        for one in shuffled(dataset)
        for text in one.captions
    ]
    write_parquet(folder / "all.parquet", rows)


def as_webdataset(dataset, folder, suffix=".tar", side=".txt"):
    for index, split in enumerate([*dataset.splits, "train"]):
        examples = shuffled(dataset.split(split))
        members = []
        for one in examples[bool(index) :: 2] if split == "train" else examples:
            text = "\n".join(one.captions) if side == ".txt" else json.dumps({"text": one.captions})
            members += [(f"./{one.name}", one.path.read_bytes()), (one.path.stem + side, text)]
        write_tar(folder / split / f"{index:05d}{suffix}", members)


def as_compressed_json(dataset, folder):
    as_webdataset(dataset, folder, ".tar.gz", ".json")


@pytest.mark.parametrize(
    "write", [as_parquet, as_row_per_caption, as_webdataset, as_compressed_json]
)
def test_a_container_gives_the_records_keys_and_pixels_of_the_files(colours, tmp_path, write):
    write(colours, tmp_path)
    dataset = mtsm.load_dataset(tmp_path, list_items="captions")
    assert rows_of(dataset) == rows_of(colours)
    for packed, plain in shuffled(list(zip(dataset, colours, strict=True))):
        assert packed.key() == plain.key()
        assert (load_image(packed.path) == load_image(plain.path)).all()
    assert "does not exist" not in call("inspect", tmp_path, "--records").stderr


@pytest.mark.slow
@pytest.mark.parametrize("write", [as_parquet, as_compressed_json])
def test_a_container_trains_evaluates_and_reports(
    write, colours, colours_folder, tiny_changes, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", "")
    write(colours, data := tmp_path / "data")
    before, run = sorted(data.rglob("*")), tmp_path / "run"
    changes = [f"--set={name}={value}" for name, value in tiny_changes.items()]
    call("train", data, "--out", run, "--epochs", 1, "--features", tmp_path / "store", *changes)
    assert (run / "report.html").read_text().count("data:image/jpeg") >= 3
    scores = [call("evaluate", run, source, "--json").stdout for source in (data, colours_folder)]
    assert scores[0] == scores[1]
    assert sorted(data.rglob("*")) == before


def test_one_name_for_two_images_does_not_merge_them(tmp_path):
    rows = [
        {"image": {"bytes": data, "path": "0.png"}, "text": "A wall"} for data in (RED, BLUE, RED)
    ]
    dataset = mtsm.load_dataset(write_parquet(tmp_path / "a.parquet", rows))
    assert sorted(len(one.captions) for one in dataset) == [1, 2]
    for name, data in ("a", RED), ("b", BLUE):
        write_tar(tmp_path / f"{name}.tar", [("0.png", data), ("0.txt", name)])
    assert [(one.name, one.captions) for one in mtsm.load_dataset(tmp_path)] == [
        *(("a.tar/0.png", ("a",)), ("b.tar/0.png", ("b",)))
    ]


@pytest.mark.parametrize("image", ["a.png", {"bytes": None, "path": "a.png"}])
def test_parquet_without_bytes_is_a_table_of_names(tmp_path, image):
    rows = [{"image": image, "text": "A wall"}]
    rows += [{"image": {"bytes": BLUE, "path": None}, "text": "B"}] * isinstance(image, dict)
    write_parquet(write_files(tmp_path, {"in/a.png": RED}) / "c.parquet", rows)
    paths = {one.captions[0]: one.path for one in mtsm.load_dataset(tmp_path)}
    assert paths["A wall"] == tmp_path / "in/a.png"


def test_a_chat_in_parquet_with_a_list_of_images(tmp_path):
    rows = [
        {"images": [{"bytes": RED, "path": None}], "texts": [{"user": "?", "assistant": "Red"}]}
    ]
    (one,) = mtsm.load_dataset(write_parquet(tmp_path / "c.parquet", rows))
    assert (one.captions, tuple(load_image(one.path)[0, 0])) == (("Red",), (255, 0, 0))


def test_masks_and_embeddings_are_not_the_image(tmp_path):
    write_files(tmp_path, {"a.png": RED})
    row = {"image": "a.png", "caption": b"A wall", "other": "Not this", "embedding": b"\1\2"}
    frame = pd.DataFrame({"image": ["a.png"], "caption": ["A wall"], "mask": [np.zeros((8, 8))]})
    members = [
        ("a.png", RED),
        ("a.mask.png", BLUE),
        ("a.txt", "A wall"),
        ("a.json", '{"captions": "B"}'),
    ]
    for dataset in (
        mtsm.load_dataset(write_parquet(tmp_path / "c.parquet", [row]), caption_columns=2),
        mtsm.load_dataset(frame, tmp_path),
        mtsm.load_dataset(write_tar(tmp_path / "c.tar", members)),
    ):
        assert rows_of(dataset) == [("a.png", "train", ["A wall"])]


def test_shards_keep_their_folders_split_and_a_leak_is_named(tmp_path, caplog):
    for split in "train", "test":
        write_parquet(tmp_path / split / "0.parquet", [{"image": RED, "text": "A wall"}])
    assert mtsm.load_dataset(tmp_path / "test").splits == {"test": 1}
    assert mtsm.load_dataset(tmp_path).splits == {"train": 1, "test": 1}
    assert "in two splits" in caplog.text


def test_grouped_captions_columns_and_open_files(tmp_path):
    frame = pd.DataFrame({"image": ["a.png"] * 2, "caption": ["A wall", "A red wall"]})
    for data in (
        frame.groupby("image").caption.unique().reset_index(),
        frame.to_dict("list"),
        frame.to_numpy(),
        [(io.BytesIO(RED), ["A wall", "A red wall"])],
    ):
        (one,) = mtsm.load_dataset(data, write_files(tmp_path, {"a.png": RED}))
        assert (one.captions, one.path.read_bytes()) == (("A wall", "A red wall"), RED)


def nested(depth):
    return {"in": nested(depth - 1)} if depth else "a"


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda f: write_files(f, {"a.parquet": "text"}), "not a Parquet file"),
        (lambda f: write_files(f, {"a.tar": "text" * 999}), "not a tar file"),
        (lambda f: write_tar(f / "a.tar", [("a.png", RED), ("c.csv", "a.png,A")]), "unpack it"),
        (lambda f: write_tar(f / "a.tar", [("a.png", RED)] * 2), "two files called a.png"),
        (lambda f: write_tar(f / "a.tgz", [("a.txt", "a" * 10**6)]), "the limit for a caption"),
        (lambda f: write_tar(f / "a.tar", [("a.json", "[" * 999)]), "nested too deeply"),
        (lambda f: write_parquet(f / "a.parquet", [{"text": "a" * 999}] * 999), "the limit for a"),
        (lambda f: write_parquet(f / "a.parquet", [nested(110)], store_schema=False), "nested too"),
        (lambda f: write_parquet(f / "a.parquet", [{"a": RED, "b": RED}]), "--image-column"),
        (lambda f: [write_parquet(f / n / "train.parquet", [{"a": 1}]) for n in "xy"], "several"),
    ],
)
def test_a_fault_in_a_container_is_named(tmp_path, monkeypatch, write, message):
    monkeypatch.setattr(reading, "MAX_BYTES", 10**5)
    write(tmp_path)
    with pytest.raises(DatasetError, match=message):
        mtsm.load_dataset(tmp_path)


def test_a_shard_that_was_cut_short_is_refused(tmp_path):
    path = write_tar(tmp_path / "a.tar", [("a.txt", "A wall"), ("a.png", RED * 99)])
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(DatasetError, match="is damaged"):
        mtsm.load_dataset(path)


def test_a_dataframe_reads_as_its_csv(colours, colours_folder, tmp_path, monkeypatch):
    rows = [(f"images/{one.name}", np.array(one.captions), pd.NA) for one in colours]
    frame = pd.DataFrame(rows, columns=["photo", "captions", "sku"])
    frame.to_csv(tmp_path / "c.csv")
    expected = mtsm.load_dataset(tmp_path / "c.csv", colours_folder)
    assert rows_of(mtsm.load_dataset(frame, colours_folder)) == rows_of(expected)
    monkeypatch.chdir(colours_folder)
    dataset = mtsm.load_dataset(frame.set_index("photo"))
    assert [one.path for one in dataset] == [one.path for one in expected]
    assert rows_of(mtsm.load_dataset(dataset.source, dataset.image_folder)) == rows_of(expected)


def test_pairs_take_every_kind_of_image(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pixels = [noise_image(seed) for seed in range(6)]
    for index in 0, 1:
        Image.fromarray(pixels[index]).save(f"{index}.png")
    images = ["0.png", tmp_path / "1.png", pixels[2], Image.fromarray(pixels[3])]
    images += [encoded(Image.fromarray(pixels[4])), {"bytes": encoded(Image.fromarray(pixels[5]))}]
    pairs = [(image, f"Noise {index}") for index, image in enumerate(images)]
    dataset = mtsm.load_dataset(iter([*pairs, (pixels[2], ["Noise 2", "Again"])]))
    assert sorted(len(one.captions) for one in dataset) == [1] * 5 + [3]
    for one in dataset:
        assert (load_image(one.path) == pixels[int(one.captions[0][-1])]).all()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (7, "not int"),
        ([], "no rows"),
        (["a.jpg"], "Item 1 is not an"),
        ([("A dog", Image.new("RGB", (8, 8)))], "Item 1 is not an"),
        ([(np.zeros((9, 9, 9)), "A dog")], "Row 1: An image array"),
        ([nested(200)], "nested too deeply"),
    ],
)
def test_other_python_values_are_refused(data, message):
    with pytest.raises(DatasetError, match=message):
        mtsm.load_dataset(data)


@pytest.mark.parametrize(
    "images",
    [
        ["0.mask.png", "0.jpg"],
        ["0.png", "0.jpg"],
        ["0_mask.png", "0.jpg"],
        ["0.seg.png", "0.rgb.png"],
    ],
)
def test_a_sample_has_one_picture_and_one_text_beside_other_archives(images, tmp_path, caplog):
    members = [(name, name.encode()) for name in images]
    write_tar(tmp_path / "00000.tar", [*members, ("0.txt", "A dog.\nIt is brown.")])
    write_tar(tmp_path / "backup" / "code.tar", [("main.py", "pass")])
    (tmp_path / "00001.tar").touch()
    (example,) = mtsm.load_dataset(tmp_path)
    assert (example.name, example.captions) == (images[1], ("A dog.\nIt is brown.",))
    assert all(name in caplog.text for name in (images[0], "code.tar", "00001.tar", "0.txt"))
