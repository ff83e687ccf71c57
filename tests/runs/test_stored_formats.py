"""What a release wrote must open in every later one."""

import json
import shutil
from pathlib import Path

import pytest

import mtsm
from mtsm.models.image_captioner import caption_regions


@pytest.fixture(params=["version_1", "version_2"])
def stored(request, tmp_path, monkeypatch):
    source = Path(__file__).parents[1] / "stored" / request.param
    monkeypatch.chdir(shutil.copytree(source, tmp_path / "copy"))
    return json.loads(Path("expected.json").read_text())


def test_the_model_gives_the_captions_it_gave(stored):
    store = mtsm.FeatureStore("store")
    regions = [store[example.key()] for example in mtsm.load_dataset("data")]
    captions = caption_regions(mtsm.load("run").model, regions)
    assert [caption.text for caption in captions] == stored["captions"]
    assert [caption.score for caption in captions] == pytest.approx(stored["scores"], abs=1e-3)


def test_the_run_goes_on_as_it_would_have(stored):
    settings = mtsm.RunFolder("run").read_settings()
    longer = settings.override({"train.epochs": settings.train.epochs + 1})
    history = mtsm.train(mtsm.load_dataset("data"), "run", longer, features="store", resume=True)
    assert history[-1]["loss"] == pytest.approx(stored["next_loss"], rel=1e-3)
