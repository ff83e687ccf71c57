"""`paper`, the MTSM that comes with the package."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import yaml
from PIL import Image

import mtsm
from tests.helpers import call, demo_photo, json_lines, write_files

ROOT = Path(__file__).parents[1]
PACKAGED = mtsm.RunFolder.find("paper")


@pytest.fixture(autouse=True)
def in_empty_folder_and_leaving_the_package_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    names = {path.name for path in PACKAGED.path.iterdir()}
    assert names == {"run.json", "model.keras", "history.jsonl"}


def served(folder, *photos):
    model = tf.saved_model.load(str(folder))
    files = tf.constant([Path(photo).read_bytes() for photo in photos])
    captions = model.signatures["serving_default"](image_bytes=files)["caption"]
    return [text.decode() for text in captions.numpy()]


def test_it_has_the_papers_parts_and_both_stages_within_its_size():
    settings, papers = PACKAGED.read_settings(), mtsm.get_preset("mtsm")
    parts = {"detector", "backbone", "threshold", "boxes", "grid", "box_features", "crop_size"}
    assert settings.features.model_dump(include=parts) == papers.features.model_dump(include=parts)
    assert settings.model.encoder_mixer == "geometric"
    assert {record["stage"] for record in PACKAGED.read_history()} == {"cross_entropy", "scst"}
    assert sum(path.stat().st_size for path in PACKAGED.path.iterdir()) < 15e6


def test_from_preset_gives_its_weights_and_its_extractor():
    model, stored = mtsm.Captioner.from_preset("paper", dropout=0.2), PACKAGED.read_model()
    assert (model.vocabulary, model.settings.dropout) == (stored.vocabulary, 0.2)
    for own, other in zip(model.get_weights(), stored.get_weights(), strict=True):
        np.testing.assert_array_equal(own, other)
    assert mtsm.RegionExtractor.from_preset("paper").settings == PACKAGED.read_settings().features


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: mtsm.Captioner.from_preset("paper", width=64), "fix width"),
        (lambda: mtsm.Captioner.from_preset("paper", mtsm.Vocabulary(["a"])), "fix the vocabulary"),
        (lambda: mtsm.Captioner.from_preset("mtsm"), "needs a vocabulary.*paper"),
        (lambda: mtsm.get_preset("paper"), "--from paper"),
        (lambda: mtsm.load("mtsm"), "`paper`.*mtsm train DATA --preset mtsm"),
    ],
)
def test_a_preset_and_a_trained_model_are_told_apart(attempt, message):
    with pytest.raises(mtsm.MtsmError, match=message):
        attempt()


def test_a_presets_name_is_explained_even_beside_the_packages_own_folder():
    Path("mtsm").mkdir()
    for command in ["caption", "a.jpg", "--model", "mtsm"], ["export", "fc4"]:
        assert "`paper` is the MTSM paper's model" in call(*command, status=2).stderr


def test_the_citation_has_the_readmes_papers_and_the_version():
    citation = yaml.safe_load((ROOT / "CITATION.cff").read_text())
    titles = re.findall(r"\*\*: \*(.+?)\*, by", (ROOT / "README.md").read_text())
    assert [reference["title"] for reference in citation["references"]] == titles
    assert citation["version"] == mtsm.__version__


@pytest.mark.slow
def test_it_shows_its_boxes_and_its_export_gives_the_same_captions():
    photos = demo_photo("chelsea.png"), demo_photo("motorcycle_left.png")
    lines = json_lines(call("caption", *photos, "--model", "paper", "--json", "--html", "p.html"))
    captions = [line["caption"] for line in lines]
    assert "cat" in captions[0].split()
    assert "motorcycle" in captions[1].split()
    labels = re.findall(r'class="box".*?<span>(.*?)<', Path("p.html").read_text())
    assert {"cat", "motorcycle"} <= set(labels)
    assert served(call("export", "paper").stdout.strip(), *photos) == captions


@pytest.mark.slow
def test_the_readmes_six_lines_go_from_photos_and_strings_to_an_export():
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert len(list(filter(None, code.splitlines()))) <= 6
    Path("photos").mkdir()
    photos = [Path("photos", f"{number}.jpg") for number in range(16)]
    for number, path in enumerate(photos):
        with Image.open(demo_photo(["chelsea.png", "coffee.png"][number % 2])) as image:
            image.resize((160 + number, 120)).save(path)
    captions = ["The face of a cat", "One hot drink"] * 8
    exec(code, {"captions": captions})
    assert served("saved_models/mine/1", *photos[:2]) == [text.lower() for text in captions[:2]]


@pytest.mark.slow
def test_training_from_it_adds_words():
    table = "image,caption,split\ncoffee.png,A zorgle of coffee,train\n"
    write_files(Path(), {"data/captions.csv": table})
    shutil.copy(demo_photo("coffee.png"), "data")
    options = "--epochs", 1, "--scst-epochs", 0, "--no-report", "--out", "run"
    call("train", "data", "--from", "paper", *options)
    known = PACKAGED.read_model().vocabulary.words
    assert mtsm.load("run").model.vocabulary.words == (*known, "zorgle")
    assert "descends from mtsm's `paper`" in Path("run/README.md").read_text()
