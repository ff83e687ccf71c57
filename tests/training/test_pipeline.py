import shutil

import filelock
import keras
import numpy as np
import pytest

import mtsm
from mtsm.errors import RunError, SettingsError
from mtsm.runs.selection import best_epoch
from mtsm.training.engine.schedules import make_optimizer
from tests.helpers import FEATURE_WIDTH, tensorboard_tags


@pytest.fixture
def run(trained_run, tmp_path):
    return mtsm.RunFolder(shutil.copytree(trained_run, tmp_path / "copy"))


def test_the_run_learns_to_name_the_colours_of_new_images(trained_run, colours):
    test = colours.split("test")
    captions = mtsm.load(trained_run).caption(one.path for one in test)
    assert [caption.text.split()[1] for caption in captions] == ["red", "green", "blue"]


def test_the_saved_model_is_the_best_epochs(run, colours, store, vocabulary):
    history = run.read_history()
    assert [(r["stage"], r["epoch"]) for r in history] == [
        ("cross_entropy", n + 1) for n in range(12)
    ]
    best, model = best_epoch(history), run.read_model()
    assert best["val_CIDEr"] == max(record["val_CIDEr"] for record in history)
    model.compile(loss=mtsm.CaptionLoss(0.1), run_eagerly=True)
    loss = model.evaluate(mtsm.make_batches(colours.split("val"), store, vocabulary), verbose=0)
    assert loss == pytest.approx(best["val_loss"], rel=1e-5)


def test_tensorboard_gets_losses_scores_and_samples(run):
    tags = tensorboard_tags(run.logs)
    assert {"epoch_loss", "epoch_CIDEr", "epoch_learning_rate", "samples"} <= tags


def test_a_run_is_not_overwritten_or_mixed_with_another(run, colours, tmp_path):
    settings, before = run.read_settings(), (run.model.read_bytes(), run.manifest.read_text())
    with pytest.raises(RunError, match="--resume"):
        mtsm.train(colours, run.path, settings)
    with pytest.raises(SettingsError, match=r"model\.width is 24 there and 32 here"):
        mtsm.train(colours, run.path, settings.override({"model.width": 32}), resume=True)
    with pytest.raises(RunError, match="other images or captions"):
        mtsm.train(colours.take(20), run.path, settings.override({"train.epochs": 13}), resume=True)
    with filelock.FileLock(run.path / ".lock"), pytest.raises(RunError, match="Another process"):
        mtsm.train(colours, run.path, settings, resume=True)
    with pytest.raises(RunError, match="holds other files"):
        mtsm.train(colours, tmp_path, settings, resume=True)
    assert (run.model.read_bytes(), run.manifest.read_text()) == before


@pytest.mark.slow
def test_mixed_precision_without_validation_or_java(
    colours, tiny_settings, store, tmp_path, monkeypatch, caplog
):
    monkeypatch.setenv("PATH", "")
    settings = tiny_settings.override({"train.precision": "mixed_float16", "train.epochs": 2})
    mtsm.train(colours.split("train"), tmp_path, settings)
    longer = settings.override({"train.epochs": 4})
    history = mtsm.train(colours.split("train"), tmp_path, longer, resume=True)
    assert "no validation split" in caplog.text
    assert len(history) == 4
    assert history[-1]["loss"] < history[1]["loss"] < history[0]["loss"]
    assert mtsm.load(tmp_path).model.compute_dtype == "float32"


def test_a_run_trimmed_to_its_model_is_not_trained_over(run, colours):
    shutil.rmtree(run.checkpoints)
    run.history.unlink()
    with pytest.raises(RunError, match="no checkpoint"):
        mtsm.train(colours, run.path, run.read_settings(), resume=True)


@pytest.mark.parametrize(
    ("changes", "width"),
    [({}, FEATURE_WIDTH), ({"features.backbone": "facebook/dinov2-base"}, 768)],
)
def test_a_wrong_feature_width_is_refused_before_the_extraction(
    colours, tiny_settings, tmp_path, changes, width
):
    settings = tiny_settings.override(changes | {"model.feature_width": 7})
    with pytest.raises(SettingsError, match=rf"set model\.feature_width={width}\."):
        mtsm.train(colours, tmp_path / "run", settings, features=tmp_path / "store")
    assert not len(mtsm.FeatureStore(tmp_path / "store", settings.features))


def test_a_wrong_feature_width_is_refused_for_a_filled_store(
    colours, tiny_settings, store, tmp_path
):
    settings = tiny_settings.override({"model.feature_width": 7})
    with pytest.raises(SettingsError, match=f"features are {FEATURE_WIDTH} wide"):
        mtsm.train(colours, tmp_path, settings, features=store)


@pytest.mark.slow
def test_fit_ends_with_the_weights_of_mtsm_train(run, colours, store, vocabulary):
    """With dropout, clipping, weight decay and label smoothing, over twelve epochs."""
    settings = run.read_settings()
    options = settings.train
    keras.utils.set_random_seed(options.seed)
    model = mtsm.Captioner(vocabulary, settings.model)
    batches = mtsm.make_batches(colours.split("train"), store, vocabulary, options.batch_size)
    model.compile(make_optimizer(options, len(batches), model), mtsm.CaptionLoss(0.1))
    losses = model.fit(batches, epochs=options.epochs, verbose=0).history["loss"]
    assert losses == pytest.approx([record["loss"] for record in run.read_history()], rel=1e-5)

    trained = run.read_model()
    trained.load_weights(max(run.checkpoints.glob("*.keras")))
    np.testing.assert_equal(model.get_weights(), trained.get_weights())
