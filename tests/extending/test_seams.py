"""The parts of docs/guides/extending.md, from one file outside the package."""

import dataclasses
import json
import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import mtsm
from mtsm.errors import RunError, ScoringError, SettingsError
from mtsm.models.fitting.bucketing import bucketed
from mtsm.settings import seams
from mtsm.training.fine_tuning import copy_weights
from tests.helpers import (
    COLOURS,
    random_inputs,
    randomize,
    tiny_model,
    uncached_scores,
    write_files,
)

CHANGES = {
    "features.backbone": "colours",
    "features.grid": 2,
    "features.image_size": 36,
    "text.tokenizer": "bytes",
    "model.decoder": "recurrent",
    "model.width": 64,
    "model.inner_width": 32,
    "model.feature_norm": False,
    "model.feature_dropout": 0,
    "model.dropout": 0,
    "train.epochs": 6,
    "train.label_smoothing": 0,
    "train.batch_size": 1,
    "train.learning_rate": 0.01,
    "train.keep": "last",
    "scst.epochs": 1,
    "scst.learning_rate": 1e-5,
    "scst.batch_size": 18,
    "scst.reward": "cider+precision",
    "decode.max_length": 8,
}


@pytest.fixture(scope="module")
def run(my_parts, colours, tmp_path_factory):
    folder = tmp_path_factory.mktemp("extended") / "run"
    named = (dataclasses.replace(one, captions=(one.path.stem[3:].title(),)) for one in colours)
    dataset = dataclasses.replace(colours, examples=tuple(named))
    mtsm.train(dataset, folder, mtsm.get_preset("mtsm-fast").override(CHANGES), progress=False)
    return mtsm.RunFolder(folder)


@pytest.mark.slow
def test_they_train_save_load_caption_and_export(my_parts, run, colours, tmp_path):
    mtsm.save(mtsm.load(run.path), tmp_path / "saved")
    captioner, paths = mtsm.load(tmp_path / "saved"), [one.path for one in colours.split("test")]
    captions = captioner.caption(paths, attention=True)
    assert [caption.text for caption in captions] == ["Red", "Green", "Blue"]
    assert captions[0].attention is None
    assert type(captioner.model.decoder) is my_parts.Recurrent

    red = (np.array(COLOURS["red"]) / 255 - 0.5) / 0.5  # By the backbone's own normalisation.
    np.testing.assert_allclose(captions[0].regions.features[:, :3], [red] * 5, atol=0.03)

    loaded = tf.saved_model.load(str(mtsm.export(captioner, tmp_path / "export")))
    images = tf.constant([*(path.read_bytes() for path in paths), b"no image"])
    served = loaded.signatures["serving_default"](image_bytes=images)["caption"].numpy()
    assert [text.decode() for text in served] == [*map(str, captions), ""]


@pytest.mark.slow
def test_the_metric_is_in_the_scores_the_history_and_the_report(run, colours, tmp_path):
    captions, references = {1: "A red dog runs", 2: "a cat"}, {1: ["a dog"], 2: ["A cat.", "x"]}
    scores = mtsm.score(captions, references, use_java=False)
    assert (scores["Precision"], scores.per_image[1]["Precision"]) == (75, 50)
    assert all(0 <= record["val_Precision"] <= 100 for record in run.read_history())
    page = mtsm.write_report(run.path, tmp_path / "report.html", colours.split("val"))
    assert "Validation Precision" in page.read_text()


def test_rewards_follow_the_tokenizers_own_special_ids(my_parts, colours):
    tokenizer, train = my_parts.Bytes(), colours.split("train")
    rows = [tokenizer.encode(text)[1:] for text in (train[0].captions[0], "a red dog runs")]
    token_ids = [row + [256] * (40 - len(row)) for row in rows]
    assert mtsm.make_reward("precision", train, tokenizer)(token_ids, [0, 0]).tolist() == [1, 0.5]
    assert mtsm.make_reward("rouge", train, tokenizer)(token_ids, [0, 0])[0] == pytest.approx(1)


def test_token_0_is_text_where_the_tokenizer_pads_with_another(my_parts):
    model = mtsm.Captioner(my_parts.Bytes(), tiny_model().settings)
    inputs = random_inputs(0, [2]) | {"token_ids": np.array([[[257, 0, 7, 258, 256]]], "int32")}
    specs = {name: tf.TensorSpec([None] * x.ndim, x.dtype) for name, x in inputs.items()}
    padded = tf.function(lambda batch: bucketed(batch, 256, images=2), [specs])(inputs)
    for batch in inputs, padded:
        assert model.teacher_force(batch)[0].numpy().tolist() == [0, 7, 258]


def test_the_decoders_cached_steps_give_its_uncached_scores(my_parts):
    model, inputs = tiny_model(decoder="recurrent"), random_inputs(0)
    token_ids, scores = map(np.asarray, model.generate(inputs, 3, max_length=5, min_length=3))
    np.testing.assert_allclose(scores, uncached_scores(model, inputs, token_ids), atol=1e-4)


def test_fine_tuning_adds_words_along_whichever_axis_a_decoder_has_them(my_parts):
    old = randomize(tiny_model(decoder="recurrent").copy())
    new = mtsm.Captioner(mtsm.Vocabulary([*old.vocabulary.words, "x"]), old.settings).copy()
    copy_weights(old, new)
    np.testing.assert_allclose(new(random_inputs(0))[..., :10], old(random_inputs(0)), atol=1e-5)


@pytest.mark.slow
def test_a_run_whose_parts_are_not_registered_names_them(run, monkeypatch):
    monkeypatch.setattr(seams.DECODERS, "registered", {})
    with pytest.raises(RunError, match=r"no decoder 'recurrent'.*MTSM_PLUGINS"):
        mtsm.load(run.path)


@pytest.mark.slow
def test_a_command_imports_the_plugins(plugin_folder, tmp_path):
    files = {"results.json": [{"image_id": "a.jpg", "caption": "a cat"}], "c.csv": "a.jpg,a dog"}
    done = subprocess.run(
        [sys.executable, "-m", "mtsm", "score", *files, "--json"],
        cwd=write_files(tmp_path, files),
        env=os.environ | {"PYTHONPATH": str(plugin_folder), "MTSM_PLUGINS": "my_parts", "PATH": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["Precision"] == 50


@pytest.mark.parametrize("name", ["no_such_plugin", "./my_parts.py"])
def test_a_plugin_that_cannot_be_imported_is_named(name, monkeypatch):
    monkeypatch.setenv("MTSM_PLUGINS", name)
    with pytest.raises(SettingsError, match=r"MTSM_PLUGINS names .* PYTHONPATH"):
        mtsm.Settings().override({"model.decoder": "other"})


def test_names_that_are_taken_or_cannot_be_parsed_are_refused(my_parts):
    with pytest.raises(SettingsError, match="has a decoder called 'transformer'"):
        mtsm.register_decoder("transformer", my_parts.Recurrent)
    for name in "Cider", "BLEU-1", "a+b", "loss":
        with pytest.raises(SettingsError, match="called"):
            mtsm.register_metric(name, my_parts.Precision)
    with pytest.raises(SettingsError, match="the reward cannot be"):
        mtsm.Settings().override({"scst.reward": "bleu1"})
    with pytest.raises(SettingsError, match="register_tokenizer"):
        type("Nameless", (mtsm.Tokenizer,), {})()


def test_a_metric_must_give_a_value_for_each_image(my_parts, monkeypatch):
    monkeypatch.setattr(my_parts.Precision, "score", lambda self, corpus: (1.0, []))
    with pytest.raises(ScoringError, match="Precision must give a value for each of 1 images"):
        mtsm.score({1: "a"}, {1: ["a"]}, use_java=False)


def test_a_registered_backbone_with_new_weights_gives_new_features(my_parts, colours, monkeypatch):
    class Scaled(my_parts.Colours):
        factor = 1.0

        def __init__(self, **options):
            super().__init__(**options)
            self.gain = self.add_weight(shape=(), initializer="ones")
            self.gain.assign(self.factor)

        def describe(self, pixels):
            return super().describe(pixels * self.gain)

    def stored():
        extractor = mtsm.RegionExtractor({"backbone": "scaled", "boxes": False})
        return mtsm.extract_features(colours.take(1), extractor)[colours[0].key()].features

    mtsm.register_backbone("scaled", Scaled, width=6, revision="1")
    before = stored()
    monkeypatch.setattr(Scaled, "factor", 2.0)
    np.testing.assert_allclose(stored(), 2 * before, atol=5e-3)
