"""The captioner that comes with the package."""

import json
from pathlib import Path

import pytest

import mtsm
from tests.helpers import call, demo_photo, json_lines, tiny_model, write_files

PACKAGED = mtsm.RunFolder.find("pretrained")


@pytest.fixture(autouse=True)
def in_empty_folder_and_leaving_the_package_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")
    yield
    names = {path.name for path in PACKAGED.path.iterdir()}
    assert names == {"run.json", "model.keras", "history.jsonl"}


def test_it_is_mtsm_best_within_its_size_and_names_no_data():
    assert PACKAGED.read_settings() == mtsm.get_preset("mtsm-best")
    assert sum(path.stat().st_size for path in PACKAGED.path.iterdir()) < 25e6
    assert set(json.loads(PACKAGED.manifest.read_text())) == {
        "format_version",
        "mtsm_version",
        "settings",
    }


def test_a_run_of_that_name_comes_first(extractor):
    Path("pretrained").mkdir()
    assert mtsm.load("pretrained").model.feature_width == 768
    assert "not a run folder" in call("export", "./pretrained", status=1).stderr
    mtsm.save(mtsm.ImageCaptioner(extractor, tiny_model()), "pretrained")
    assert mtsm.load("pretrained").extractor.settings == extractor.settings


def test_the_precision_is_the_extractors():
    captioner = mtsm.load("pretrained", precision="mixed_bfloat16")
    assert captioner.extractor.settings.precision == "mixed_bfloat16"
    with pytest.raises(mtsm.MtsmError, match=r"precision is one of .*, not 'fast'"):
        mtsm.load("pretrained", precision="fast")


@pytest.mark.slow
def test_it_captions_photos_that_it_has_never_seen():
    photos = demo_photo("chelsea.png"), demo_photo("motorcycle_left.png")
    lines = json_lines(call("caption", *photos, "--model", "pretrained", "--json"))
    assert "cat" in lines[0]["caption"].split()
    assert "motorcycle" in lines[1]["caption"].split()


@pytest.mark.soak
def test_it_is_evaluated_fine_tuned_and_reported_on_like_any_run(tmp_path):
    rows = [("coffee.png", "train"), ("rocket.jpg", "train"), ("chelsea.png", "val")]
    files = {f"data/{name}": demo_photo(name).read_bytes() for name, _ in rows}
    table = "".join(f"{name},A zorgle of a cat,{split}\n" for name, split in rows)
    write_files(tmp_path, files | {"data/captions.csv": "image,caption,split\n" + table})

    call("evaluate", "pretrained", "data")
    assert "cat" in json.loads(Path("results/data-val.json").read_text())[0]["caption"]
    options = ["--epochs", 1, "--scst-epochs", 0, "--no-report"]
    assert "Adding 1 new words" in call("train", "data", "--from", "pretrained", *options).stderr
    assert mtsm.RunFolder("runs/pretrained-continued").load_manifest().origin == "pretrained"
    again = call("train", "data", "--from", "pretrained", *options, "--resume")
    assert "finished already" in again.stderr
    call("report", "pretrained", "runs/pretrained-continued")
    assert 'class="difference' in Path("report.html").read_text()
