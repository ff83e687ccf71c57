"""Whatever stops a run, it goes on to the weights of one left alone."""

import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import Image

import mtsm
from mtsm.errors import NoRoomError, RunError
from mtsm.training.engine.validation import ValidationScores
from tests.helpers import (
    COLOURS,
    files_limited_to,
    flip_a_bit,
    interrupted,
    last_checkpoint,
    noise_image,
    soak,
    write_files,
)


def assert_same_run(first, second):
    histories = [
        [{name: value for name, value in record.items() if name != "seconds"} for record in records]
        for records in (first.read_history(), second.read_history())
    ]
    assert histories[0] == histories[1]
    np.testing.assert_equal(first.read_model().get_weights(), second.read_model().get_weights())
    name = "scst_checkpoints" if first.before_scst.exists() else "checkpoints"
    states = [last_checkpoint(getattr(run, name)) for run in (first, second)]
    assert any(name.startswith("optimizer") for name in states[0])
    np.testing.assert_equal(*states)


def names(run):
    return sorted(path.stem for path in run.checkpoints.glob("epoch-*"))


@pytest.mark.slow
def test_signals_damage_and_a_full_disk_change_nothing(trained_run, colours, tmp_path, caplog):
    alone, run = mtsm.RunFolder(trained_run), mtsm.RunFolder(tmp_path / "run")

    def go_on():
        mtsm.train(colours, run.path, alone.read_settings(), resume=True)

    with interrupted(step=13):  # An epoch has 9.
        go_on()
    assert names(run) == ["epoch-00001", "epoch-00001-step-0000004"]
    with files_limited_to(50_000), pytest.raises(NoRoomError, match="saved before is whole"):
        go_on()
    assert names(run) == ["epoch-00001", "epoch-00001-step-0000004"]
    flip_a_bit(run.checkpoints / "epoch-00001-step-0000004.keras")
    in_validation = mock.patch.object(ValidationScores, "measure", side_effect=KeyboardInterrupt)
    with in_validation, pytest.raises(KeyboardInterrupt):
        go_on()
    assert "step-0000004.keras is damaged" in caplog.text
    assert names(run) == ["epoch-00001", "epoch-00001-step-0000009"]
    go_on()
    assert_same_run(run, alone)


def test_with_no_whole_checkpoint_the_best_model_is_left_alone(trained_run, colours, tmp_path):
    run = mtsm.RunFolder(shutil.copytree(trained_run, tmp_path / "run"))
    before = run.model.read_bytes(), run.read_history()
    for path in run.checkpoints.iterdir():
        flip_a_bit(path)
    with pytest.raises(RunError, match=r"No checkpoint.*--from"):
        mtsm.train(colours, run.path, run.read_settings(), resume=True)
    assert (run.model.read_bytes(), run.read_history()) == before


@pytest.mark.slow
def test_a_lost_history_and_a_damaged_model_come_back(trained_run, colours, tmp_path, caplog):
    run = mtsm.RunFolder(shutil.copytree(trained_run, tmp_path / "run"))
    history = run.read_history()
    run.history.write_text("{")
    with pytest.raises(RunError, match="Delete it"):
        mtsm.train(colours, run.path, run.read_settings(), resume=True)
    run.history.unlink()
    flip_a_bit(run.model)
    assert mtsm.train(colours, run.path, run.read_settings(), resume=True) == history
    assert "model.keras is damaged" in caplog.text
    assert mtsm.load(run.path).caption(colours[0].path)[0].text.startswith("a red wall")


def test_a_failure_to_load_is_not_taken_for_damage(trained_run, colours, tmp_path):
    run = mtsm.RunFolder(shutil.copytree(trained_run, tmp_path / "run"))
    failing = mock.patch.object(mtsm.Captioner, "load_weights", side_effect=OSError("stale handle"))
    with failing, pytest.raises(OSError, match="stale handle"):
        mtsm.train(colours, run.path, run.read_settings(), resume=True)
    assert names(run) == names(mtsm.RunFolder(trained_run))


@pytest.mark.slow
def test_damaged_imported_features_stop_a_resumed_run(colours, store, tiny_settings, tmp_path):
    settings = tiny_settings.override({"features.imported": "own"})
    own = mtsm.FeatureStore(tmp_path / "run" / "store", settings.features)
    own.add({colours[0].name: store[colours[0].key()]})
    (shard,) = own.path.glob("shards/*")
    own.add({one.name: store[one.key()] for one in colours[1:]})
    with interrupted(step=1):
        mtsm.train(colours, tmp_path / "run", settings, features=own.path)
    flip_a_bit(shard, 1)
    with pytest.raises(RunError, match="imported features that are damaged"):
        mtsm.train(colours, tmp_path / "run", settings, features=own.path, resume=True)


@pytest.mark.slow
def test_a_loss_that_overflows_leaves_the_best_model(trained_run, colours, tmp_path):
    run = mtsm.RunFolder(shutil.copytree(trained_run, tmp_path / "run"))
    before = run.model.read_bytes(), names(run)
    settings = run.read_settings().override({"train.epochs": 14, "train.checkpoint_minutes": 0})
    ruinous = mock.patch(
        "mtsm.training.engine.schedules.Warmup.__call__", return_value=float("inf")
    )
    with ruinous, pytest.raises(RunError, match=r"became (nan|inf) in epoch 13"):
        mtsm.train(colours, run.path, settings, resume=True)
    assert (run.model.read_bytes(), names(run)) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    "kills",
    [
        soak({"extraction": 1, "cross_entropy": 1, "scst": 1}),
        soak({"extraction": 6, "cross_entropy": 7, "between": 1, "scst": 6}),
    ],
    ids=["three", "twenty"],
)
def test_kills_change_nothing(kills, tiny_settings, tmp_path):
    data, colours = tmp_path / "data", list(COLOURS) * 50
    write_files(
        data, {f"{i}.txt": f"A {colour} wall\nWall {i % 7}" for i, colour in enumerate(colours)}
    )
    for index, colour in enumerate(colours):
        Image.fromarray(noise_image(index, colour=COLOURS[colour])).save(data / f"{index}.png")
    changes = {"train.epochs": 4, "train.batch_size": 30, "scst.epochs": 4, "scst.batch_size": 30}
    settings = tiny_settings.override(changes | {"train.checkpoint_minutes": 0}).model_dump_json()

    def train(name, stage, operations):
        script = Path(__file__).with_name("doomed_run.py")
        arguments = script, tmp_path / name, data, settings, stage, operations
        done = subprocess.run(
            [sys.executable, *map(str, arguments)], capture_output=True, text=True
        )
        assert done.returncode == (-signal.SIGKILL if operations else 0), done.stderr

    train("alone", "none", 0)
    draw = random.Random(0).randint
    for stage, count in kills.items():
        for _ in range(count):
            train("killed", stage, draw(1, 20 if stage in ("extraction", "between") else 40))
    train("killed", "none", 0)
    killed, alone = (mtsm.RunFolder(tmp_path / name / "run") for name in ("killed", "alone"))
    assert_same_run(killed, alone)
    assert not list(killed.path.rglob(".writing-*"))
