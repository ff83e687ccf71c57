import contextlib
import json
import shutil
import zipfile
from typing import ClassVar

import keras
import pytest

import mtsm
from mtsm.errors import RunError
from mtsm.models.saving.archive import ModelSpec
from tests.helpers import flip_a_bit, noise_image, tiny_model


@pytest.mark.slow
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


def test_a_flipped_bit_in_the_model_is_noticed(trained_run, tmp_path):
    flip_a_bit(shutil.copytree(trained_run, tmp_path / "run") / "model.keras")
    with pytest.raises(RunError, match="fails its checksum"):
        mtsm.load(tmp_path / "run")


@pytest.fixture
def planted():
    @keras.saving.register_keras_serializable(package="planted")
    class Planted:
        get_config, built = None, False
        document: ClassVar = {
            "class_name": "Planted",
            "registered_name": "planted>Planted",
            "config": {},
        }

        @classmethod
        def from_config(cls, config):
            cls.built = True

    return Planted


@pytest.mark.parametrize("place", ["model", "dtype", "compile_config"])
def test_loading_builds_nothing_that_the_file_names(trained_run, tmp_path, place, planted):
    path = shutil.copytree(trained_run, tmp_path / "run") / "model.keras"
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    document = planted.document if place == "model" else json.loads(members["config.json"])
    if place != "model":
        (document["config"] if place == "dtype" else document)[place] = planted.document
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in (members | {"config.json": json.dumps(document)}).items():
            archive.writestr(name, data)
    refused = pytest.raises(RunError, match="not an mtsm Captioner")
    with refused if place == "model" else contextlib.nullcontext():
        mtsm.load(path.parent)
    assert not planted.built


@pytest.mark.parametrize("place", ["activity_regularizer", "dtype", "name"])
def test_nor_does_loading_a_model_with_backbone_blocks(place, siglip_changes, vocabulary, planted):
    settings = mtsm.get_preset("mtsm-siglip").override(
        siglip_changes | {"train.backbone_layers": 1}
    )
    model = mtsm.TunedCaptioner(
        vocabulary, settings.model, features=settings.features.model_dump(), rate_factor=1
    )
    spec = ModelSpec("mtsm>TunedCaptioner", model.get_config() | {place: planted.document})
    assert isinstance(spec.build("float32"), mtsm.TunedCaptioner)
    assert not planted.built


def test_one_run_is_an_ensemble_too(trained_run):
    assert isinstance(mtsm.load_ensemble([trained_run]).model, mtsm.Ensemble)
