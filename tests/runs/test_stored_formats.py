"""What a release wrote must open in every later one."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

import mtsm
from tests.helpers import call, caption_regions, json_lines, random_inputs, randomize

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(
    params=["version_1", "version_2", "version_3", "version_3_language_model", "version_4"]
)
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED / request.param, tmp_path / "copy"))
    return json.loads(Path("expected.json").read_text())


def test_the_model_gives_the_captions_it_gave(stored):
    store = mtsm.FeatureStore("store")
    regions = [store[example.key()] for example in mtsm.load_dataset("data")]
    captions = caption_regions(mtsm.load("run").model, regions)
    assert [caption.text for caption in captions] == stored["captions"]
    assert [caption.score for caption in captions] == pytest.approx(stored["scores"], abs=1e-3)


@pytest.mark.parametrize(
    ("stored", "model"),
    [
        ("version_3_language_model", "run"),
        ("version_4", "run"),
        ("litert_1", "model"),
        ("litert_2", "model"),
    ],
    indirect=["stored"],
)
def test_photos_get_the_captions_that_they_got(stored, model):
    lines = json_lines(call("caption", "data", "--model", model, "--json"))
    assert [line["caption"] for line in lines] == stored["captions"]
    assert [line["score"] for line in lines] == pytest.approx(stored["scores"], abs=0.01)


@pytest.mark.parametrize("stored", ["version_5"], indirect=True)
def test_a_run_that_takes_hints_captions_and_goes_on_as_it_did(stored, matcher):
    test_photos_get_the_captions_that_they_got(stored, "run")
    test_the_run_goes_on_as_it_would_have(stored)


@pytest.mark.slow
def test_the_run_goes_on_as_it_would_have(stored):
    settings = mtsm.RunFolder("run").read_settings()
    longer = settings.override({"train.epochs": settings.train.epochs + 1})
    history = mtsm.train(mtsm.load_dataset("data"), "run", longer, features="store", resume=True)
    assert history[-1]["loss"] == pytest.approx(stored["next_loss"], rel=1e-3)


def test_keras_alone_loads_the_model_and_its_checkpoints(stored):
    assert mtsm.EpochDecay  # As `import keras, mtsm` does, this registers the schedules.
    expected = mtsm.load("run").model
    np.testing.assert_equal(
        keras.saving.load_model("run/model.keras").get_weights(), expected.get_weights()
    )
    for path in Path("run/checkpoints").glob("*.keras"):
        assert int(keras.saving.load_model(path).optimizer.iterations) > 0
    twin = randomize(expected.copy())
    twin.load_weights("run/model.keras")
    np.testing.assert_equal(twin.get_weights(), expected.get_weights())


def test_a_subclass_that_keras_saved_in_format_2_keeps_its_own_layer():
    @keras.saving.register_keras_serializable(package="tests")
    class Normalized(mtsm.Captioner):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.pre = keras.layers.LayerNormalization()

        def encode(self, inputs, training=False):
            return super().encode({**inputs, "features": self.pre(inputs["features"])}, training)

    model = keras.saving.load_model(STORED / "version_2_subclass" / "model.keras")
    expected = json.loads((STORED / "version_2_subclass" / "expected.json").read_text())
    np.testing.assert_allclose(model(random_inputs(0))[0, 0, 0], expected["logits"], atol=1e-5)


@pytest.mark.parametrize("stored", ["version_3"], indirect=True)
def test_changed_extractor_weights_find_their_variables(stored, tiny_dinov2):
    weights = mtsm.RunFolder("run").read_extractor_weights()
    settings = {"backbone": tiny_dinov2, "boxes": False}
    extractor = mtsm.RegionExtractor(settings, changed_weights=weights)
    extractor.build(None)
    np.testing.assert_array_equal(extractor.backbone.blocks[0].outer.bias, 0.5)
