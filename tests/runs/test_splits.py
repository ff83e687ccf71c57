"""What a run records of its data, and what it does not."""

import dataclasses
import json
import logging
import shutil

import pytest
from PIL import Image

import mtsm
from mtsm.evaluation.inspection import warn_of_losses
from mtsm.settings.groups import TextSettings
from tests.helpers import call, encoded, noise_image, write_files


def write_data(folder, prefix=""):
    images = {f"{prefix}{i}.png": encoded(Image.fromarray(noise_image(i))) for i in range(30)}
    table = "image,caption\n" + "".join(f"{name},A wall\n" for name in images)
    return write_files(folder, images | {"captions.csv": table})


@pytest.fixture(scope="module")
def project(tmp_path_factory, tiny_settings):
    folder = tmp_path_factory.mktemp("private-name")
    dataset = mtsm.load_dataset(write_data(folder / "data"))
    settings = tiny_settings.override({"train.epochs": 1, "train.batch_size": 30})
    mtsm.train(dataset, folder / "run", settings, features=folder / "store")
    return folder


def numbers(dataset, split):
    return {int(one.path.stem) for one in dataset.split(split)}


@pytest.mark.slow
def test_evaluate_keeps_to_the_run_s_split_when_the_names_change(project, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    expected = numbers(mtsm.load_dataset(project / "data"), "val")
    renamed = mtsm.load_dataset(write_data(tmp_path / "data", "photos/"))
    assert numbers(renamed, "val") != expected
    call(
        "evaluate", project / "run", tmp_path / "data", "--split=val", "--out", tmp_path / "r.json"
    )
    scored = {one["image_id"] for one in json.loads((tmp_path / "r.json").read_text())}
    assert {int(one.path.stem) for one in renamed if one.image_id in scored} == expected


def test_a_run_holds_no_absolute_path_and_finds_its_data_after_a_move(project, tmp_path):
    for path in (project / "run").rglob("*"):
        assert path.is_dir() or project.name.encode() not in path.read_bytes(), path
    together = shutil.copytree(project, tmp_path / "together")
    alone = shutil.copytree(project / "run", tmp_path / "alone")
    for run, home in (together / "run", together), (alone, project):
        data = mtsm.RunFolder(run).load_manifest().data
        assert (data.dataset, data.features) == (home / "data", home / "store")


def test_training_names_cut_captions_and_an_image_in_two_splits(colours, caplog):
    warn_of_losses(colours, TextSettings())
    assert not caplog.text
    copy = dataclasses.replace(colours[0], name="copy.png", image_id="copy", split="test")
    with caplog.at_level(logging.WARNING):
        leaky = dataclasses.replace(colours, examples=(*colours, copy))
        warn_of_losses(leaky, TextSettings(max_length=5))
    assert "cut to 5 words: 17" in caplog.text
    assert "00_red.png in train = copy.png in test" in caplog.text
