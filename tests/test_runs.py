import json
import shutil

import pytest

import mtsm
from mtsm.errors import RunError
from tests.helpers import noise_image, tiny_model


def test_a_saved_captioner_can_be_moved_and_loaded(extractor, tmp_path):
    captioner = mtsm.ImageCaptioner(extractor, tiny_model("transformer"))
    for _ in range(2):
        mtsm.save(captioner, tmp_path / "first")
    loaded = mtsm.load(shutil.move(tmp_path / "first", tmp_path / "moved"))
    assert loaded.extractor.settings == extractor.settings
    assert loaded.caption(noise_image(0)) == captioner.caption(noise_image(0))


def test_save_leaves_a_training_run_and_other_files_alone(trained_run, extractor, tmp_path):
    (tmp_path / "model.keras").write_text("someone's work")
    for folder in trained_run, tmp_path:
        with pytest.raises(RunError, match="another folder"):
            mtsm.save(mtsm.ImageCaptioner(extractor, tiny_model()), folder)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("run.json", None, "not a run folder"),
        ("run.json", "{", "damaged"),
        ("run.json", json.dumps({"format_version": 99}), "Upgrade mtsm"),
        ("model.keras", None, "--resume"),
        ("model.keras", "half a file", "damaged"),
    ],
)
def test_a_broken_run_says_what_is_wrong(trained_run, tmp_path, name, content, message):
    folder = shutil.copytree(trained_run, tmp_path / "run")
    (folder / name).unlink()
    if content:
        (folder / name).write_text(content)
    with pytest.raises(RunError, match=message):
        mtsm.load(folder)
