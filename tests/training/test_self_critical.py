import shutil

import numpy as np
import pytest

import mtsm
from mtsm.errors import RunError, SettingsError
from mtsm.runs.selection import best_epoch
from tests.helpers import interrupted, tensorboard_tags

SCST = {"scst.epochs": 3, "scst.batch_size": 6, "scst.learning_rate": 1e-3}


def weights(run):
    return np.concatenate([w.ravel() for w in mtsm.RunFolder(run).read_model().get_weights()])


@pytest.fixture(scope="module")
def settings(trained_run):
    return mtsm.RunFolder(trained_run).read_settings().override(SCST)


@pytest.fixture(scope="module")
def both_stages(trained_run, colours, settings, tmp_path_factory):
    folder = shutil.copytree(trained_run, tmp_path_factory.mktemp("scst") / "run")
    mtsm.train(colours, folder, settings, resume=True)
    return mtsm.RunFolder(folder)


@pytest.mark.slow
def test_the_run_keeps_both_stages(both_stages, trained_run):
    history = both_stages.read_history()
    assert history[:12] == mtsm.RunFolder(trained_run).read_history()
    assert [(r["stage"], r["epoch"]) for r in history[12:]] == [("scst", n) for n in (1, 2, 3)]
    assert history[-1].keys() == history[0].keys() | {"reward", "baseline", "length", "entropy"}
    np.testing.assert_array_equal(weights(both_stages.before_scst), weights(trained_run))
    assert (weights(both_stages.path) != weights(trained_run)).any()
    tags = tensorboard_tags(both_stages.logs / "scst")
    assert {"epoch_reward", "epoch_entropy", "epoch_CIDEr", "samples"} <= tags


@pytest.mark.soak
def test_a_run_from_another_resumes_without_it_and_ends_as_one_left_alone(
    both_stages, trained_run, colours, settings, tmp_path
):
    source = shutil.copytree(trained_run, tmp_path / "source")
    settings = settings.override({"train.epochs": 0})
    other = settings.override({"scst.reward": "rouge"})
    with interrupted(step=1):  # Other settings leave no trace, until the first epoch has ended.
        mtsm.train(colours, tmp_path / "run", other, from_run=source)
    with interrupted(step=5):
        mtsm.train(colours, tmp_path / "run", settings, resume=True)
    with pytest.raises(SettingsError, match="did not start from"):
        mtsm.train(colours, tmp_path / "run", settings, from_run=trained_run, resume=True)
    shutil.rmtree(source)
    history = mtsm.train(colours, tmp_path / "run", settings, resume=True)
    for name in "loss", "reward", "val_loss":
        expected = [record[name] for record in both_stages.read_history("scst")]
        assert [record[name] for record in history] == pytest.approx(expected, abs=1e-5)
    np.testing.assert_allclose(weights(tmp_path / "run"), weights(both_stages.path), atol=1e-5)


@pytest.mark.slow
def test_a_users_reward_stops_early_and_is_asked_for_again(
    trained_run, colours, settings, tmp_path
):
    settings = settings.override({"train.epochs": 1, "scst.epochs": 9, "scst.patience": 2})
    calls = iter(range(1000))

    def falling(token_ids, images):
        return np.full(len(images), -next(calls))

    history = mtsm.train(colours, tmp_path, settings, from_run=trained_run, reward=falling)
    assert [record["stage"] for record in history] == ["cross_entropy"] + ["scst"] * 3
    assert history[0]["loss"] < mtsm.RunFolder(trained_run).read_history()[0]["loss"] / 2
    with pytest.raises(SettingsError, match="stores no code"):
        mtsm.train(colours, tmp_path, mtsm.RunFolder(tmp_path).read_settings(), resume=True)


@pytest.mark.slow
def test_a_stage_that_does_harm_says_so(trained_run, colours, settings, tmp_path, caplog):
    changes = {"train.epochs": 0, "scst.epochs": 1, "scst.learning_rate": 1.0}
    reward = {"cider": 1, "2*bleu4": 0.25}
    mtsm.train(colours, tmp_path, settings.override(changes), from_run=trained_run, reward=reward)
    assert "so the run keeps that one" in caplog.text
    assert mtsm.RunFolder(tmp_path).read_settings().scst.reward == "1*CIDEr+0.5*BLEU-4"


def test_the_best_epoch_is_chosen_by_the_rewards_own_metric():
    history = [
        {"epoch": 1, "val_CIDEr": 50, "val_BLEU-4": 20},
        {"epoch": 2, "val_CIDEr": 49, "val_BLEU-4": 23},
        {"epoch": 3, "val_CIDEr": 40, "val_BLEU-4": 24},
    ]
    assert [best_epoch(history, r)["epoch"] for r in ("cider", "cider+bleu4", "bleu4")] == [1, 2, 3]


@pytest.mark.slow
def test_what_would_lose_or_mix_a_stage_is_refused(both_stages, colours, settings, tmp_path):
    run = mtsm.RunFolder(shutil.copytree(both_stages.path, tmp_path / "run"))
    for changes, message in [
        ({"train.epochs": 13}, "train.epochs is 12 there"),
        ({"scst.reward": "rouge"}, "scst.reward is 'cider' there"),
        ({"scst.epochs": 2}, "--scst-epochs cannot be lower"),
    ]:
        with pytest.raises(SettingsError, match=message):
            mtsm.train(colours, run.path, settings.override(changes), resume=True)
    with pytest.raises(SettingsError, match=r"model\.width is 24 there"):
        mtsm.train(
            colours, tmp_path / "new", settings.override({"model.width": 8}), from_run=run.path
        )
    with pytest.raises(RunError, match="holds a run"):
        mtsm.train(colours, run.path, settings, from_run=run.path)
    shutil.rmtree(run.scst_checkpoints)
    for folder in run.path, run.before_scst:
        with pytest.raises(RunError, match="no checkpoint"):
            mtsm.train(colours, folder, settings, resume=True)
    assert run.model.read_bytes() == both_stages.model.read_bytes()
