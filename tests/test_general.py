"""The language-model captioner that comes with the package."""

import io
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import h5py
import pytest
from PIL import Image

import mtsm
from tests.helpers import call, demo_photo, json_lines, tiny_model

GENERAL = mtsm.RunFolder.find("general")


def test_it_is_mtsm_lm_in_16_bits_within_its_size_and_names_no_data():
    changes = {"train.epochs": 1, "features.resize": "bicubic"}
    changes |= {"decode.learnt_styles": "detailed,sentence", "decode.hints": True}
    assert GENERAL.read_settings() == mtsm.get_preset("mtsm-lm").override(changes)
    assert sum(path.stat().st_size for path in GENERAL.path.iterdir()) <= 12e6
    assert set(json.loads(GENERAL.manifest.read_text())) == {
        "format_version",
        "mtsm_version",
        "settings",
    }
    names = []
    with zipfile.ZipFile(GENERAL.model) as archive:
        weights = io.BytesIO(archive.read("model.weights.h5"))
    with h5py.File(weights) as file:
        file.visit(names.append)
        arrays = [file[name] for name in names if isinstance(file[name], h5py.Dataset)]
        assert {array.dtype.name for array in arrays} == {"float16"}


def test_a_run_of_that_name_comes_first(extractor, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("general").mkdir()
    assert mtsm.RunFolder.find("general").is_packaged
    mtsm.save(mtsm.ImageCaptioner(extractor, tiny_model()), "general")
    assert mtsm.load("general").extractor.settings == extractor.settings


@pytest.mark.slow
def test_it_is_the_default_and_writes_a_sentence_about_a_photo_that_it_has_never_seen(tmp_path):
    Image.new("RGB", (300, 200), "white").save(blank := tmp_path / "blank.png")
    options = "--keywords", "--json"
    line, other = json_lines(call("caption", demo_photo("chelsea.png"), blank, *options))
    assert (other["caption"], other["keywords"]) == ("A blank white image.", [])
    assert {"cat", "animal"} <= set(line["keywords"])
    assert " cat" in line["caption"]
    assert mtsm.load().extractor.settings == GENERAL.read_settings().features
    assert (line["caption"][0], line["caption"][-1], line["truncated"]) == ("A", ".", False)


@pytest.mark.slow
def test_a_detailed_caption_is_long_unless_there_is_nothing_to_say():
    images = demo_photo("chelsea.png"), Image.new("RGB", (300, 200), "white")
    cat, blank = mtsm.load().caption(images, style="detailed")
    assert 25 <= len(cat.text.split()) <= 120
    assert blank.text == "A blank white image. It has one plain color, and shows nothing at all."


@pytest.mark.slow
def test_offline_with_nothing_cached_the_error_says_what_to_fetch(tmp_path):
    photo = demo_photo("coffee.png")
    command = [sys.executable, "-m", "mtsm", "caption", photo, "--model", "general"]
    caches = dict.fromkeys(["HF_HUB_CACHE", "HF_ASSETS_CACHE", "MTSM_CACHE"], str(tmp_path))
    offline = os.environ | caches | {"HF_HUB_OFFLINE": "1"}
    done = subprocess.run(command, env=offline, capture_output=True, text=True)
    assert done.returncode == 1
    assert "hf download google/siglip2-base-patch16-224" in done.stderr
    assert "damaged" not in done.stderr
