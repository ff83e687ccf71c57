import dataclasses
import shutil

import numpy as np
import pytest

import mtsm
from mtsm.training.fine_tuning import copy_weights
from tests.helpers import interrupted, random_inputs, tiny_model


@pytest.mark.parametrize("tied", [False, True])
def test_the_old_words_keep_their_logits(tied):
    old = tiny_model(num_words=6, tie_embeddings=tied)
    new = mtsm.Captioner(mtsm.Vocabulary([*old.vocabulary.words, "x", "y"]), old.settings)
    copy_weights(old, new)
    inputs = random_inputs(0)
    logits = np.asarray(new(inputs))
    np.testing.assert_allclose(logits[..., :10], old(inputs), atol=1e-5)
    assert not np.allclose(logits[..., 10], logits[..., 11])


@pytest.mark.slow
def test_a_new_data_set_adds_its_words_and_resumes_without_the_old_run(
    trained_run, colours, tmp_path
):
    source = mtsm.RunFolder(shutil.copytree(trained_run, tmp_path / "source"))
    doors = tuple(
        dataclasses.replace(one, captions=tuple(c.replace("wall", "door") for c in one.captions))
        for one in colours
    )
    dataset = dataclasses.replace(colours, examples=doors)
    settings = source.read_settings().override({"train.epochs": 3, "text.min_count": 2})
    with interrupted(step=2):
        mtsm.train(dataset, tmp_path / "run", settings, from_run=source.path)
    words, from_nothing = source.read_model().vocabulary.words, source.read_history()
    shutil.rmtree(source.path)
    history = mtsm.train(dataset, tmp_path / "run", settings, resume=True)

    assert history[0]["loss"] < 0.7 * from_nothing[0]["loss"]
    captioner = mtsm.load(tmp_path / "run")
    assert captioner.model.vocabulary.words == (*words, "door")
    assert captioner.caption(colours[21].path)[0].text.startswith("a red door")


@pytest.mark.slow
def test_a_run_is_never_worse_on_validation_than_its_starting_model(
    trained_run, colours, tmp_path, caplog
):
    changes = {"train.epochs": 2, "train.learning_rate": 3.0, "train.keep": "last"}
    settings, val = (
        mtsm.RunFolder(trained_run).read_settings().override(changes),
        colours.split("val"),
    )
    history = mtsm.train(colours, tmp_path, settings, from_run=trained_run)
    before, after = (mtsm.evaluate(mtsm.load(run), val)["CIDEr"] for run in (trained_run, tmp_path))
    assert history[-1]["val_CIDEr"] < before == after
    assert "so the run keeps that one" in caplog.text
