"""Several devices, workers or turns end where one device does."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import mtsm
from mtsm.errors import SettingsError
from mtsm.training.distributed.strategies import worker_index_and_count
from tests.helpers import soak

# Of the 18 images, each epoch's last batch has one, so a replica gets none. The clipping bites.
CHANGES = {
    "model.dropout": 0,
    "model.feature_dropout": 0,
    "train.epochs": 3,
    "train.batch_size": 17,
    "train.learning_rate": 2e-3,
    "train.clip_norm": 0.1,
    "train.keep": "last",
    "scst.epochs": 2,
    "scst.batch_size": 17,
    "scst.learning_rate": 1e-3,
    "scst.clip_norm": 0.1,
}
PATIENCE = 300  # Seconds, after which a worker counts as hung.


@pytest.fixture(scope="module")
def alone(tmp_path_factory, colours, tiny_settings, store):
    run = mtsm.RunFolder(tmp_path_factory.mktemp("alone"))
    mtsm.train(colours, run.path, tiny_settings.override(CHANGES), progress=False)
    return run


def assert_close(path, alone, tolerance=1e-4):
    run = mtsm.RunFolder(path)
    for own, theirs in zip(run.read_history(), alone.read_history(), strict=True):
        assert own | {"seconds": 0} == pytest.approx(theirs | {"seconds": 0}, abs=tolerance)
    weights = [
        [np.concatenate(one.read_model().get_weights(), axis=None) for one in stages]
        for stages in ((each, mtsm.RunFolder(each.before_scst)) for each in (run, alone))
    ]
    np.testing.assert_allclose(*weights, atol=tolerance, rtol=0)
    assert np.abs(np.subtract(*weights[1])).max() > 20 * tolerance  # SCST has moved them.


@pytest.mark.slow
def test_accumulation_gives_the_same_batch(alone, colours, tmp_path):
    changes = {"train.accumulation_steps": 3, "scst.accumulation_steps": 2}
    mtsm.train(colours, tmp_path, alone.read_settings().override(changes))
    assert_close(tmp_path, alone)


@pytest.mark.soak
def test_xla_gives_the_same_run(alone, colours, tmp_path):
    changes = {"train.xla": True, "train.accumulation_steps": 2}
    mtsm.train(colours, tmp_path, alone.read_settings().override(changes))
    assert_close(tmp_path, alone)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["plain", soak("as on GPUs")])
def test_two_devices(kind, alone, colours_folder, tmp_path):
    script = Path(__file__).with_name("two_devices.py")
    command = [sys.executable, script, colours_folder, alone.path, tmp_path, kind]
    done = subprocess.run(command, capture_output=True, text=True, timeout=2 * PATIENCE)
    assert done.returncode == 0, done.stderr
    assert_close(tmp_path, alone)


class Workers:
    """`mtsm train` twice on loopback, each in a folder of its own."""

    def __init__(self, folder, arguments):
        self.folder, self.arguments, self.processes = folder, arguments, {}
        with socket.create_server(("", 0)) as first, socket.create_server(("", 0)) as second:
            self.addresses = [f"127.0.0.1:{one.getsockname()[1]}" for one in (first, second)]

    def start(self, index, *more):
        config = {"cluster": {"worker": self.addresses}, "task": {"type": "worker", "index": index}}
        (self.folder / str(index)).mkdir(exist_ok=True)
        with (self.folder / f"{index}.log").open("a") as log:
            self.processes[index] = subprocess.Popen(
                [sys.executable, "-m", "mtsm", "train", *self.arguments, *more],
                cwd=self.folder / str(index),
                env=os.environ | {"TF_CONFIG": json.dumps(config)},
                stdout=log,
                stderr=log,
            )

    def log(self, index):
        return (self.folder / f"{index}.log").read_text()

    def statuses(self):
        return [self.processes[index].wait(PATIENCE) for index in (0, 1)]

    def wait_for(self, pattern):
        deadline = time.monotonic() + PATIENCE
        while not any(self.folder.glob(f"0/run/{pattern}")):
            assert time.monotonic() < deadline, self.log(0) + self.log(1)
            assert all(one.poll() is None for one in self.processes.values()), self.log(0)
            time.sleep(0.01)


@pytest.fixture
def workers(alone, colours_folder, tmp_path):
    settings = alone.read_settings().flatten() | {"train.checkpoint_minutes": 0}
    changes = [f"--set={name}={value}" for name, value in settings.items()]
    pair = Workers(tmp_path, [str(colours_folder), "--out=run", "--resume", *changes])
    yield pair
    for process in pair.processes.values():
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        process.wait()


@pytest.mark.soak
def test_two_workers_outlast_a_kill_and_a_signal(workers, alone, tmp_path):
    workers.start(0)
    workers.start(1)
    workers.wait_for("checkpoints/epoch-00001.keras")
    workers.processes[1].kill()
    workers.processes[1].wait()
    workers.start(1)

    workers.wait_for("checkpoints/scst/epoch-*")
    workers.processes[1].send_signal(signal.SIGTERM)
    assert workers.statuses() == [1, 1]
    assert "A worker was lost" in workers.log(0)
    assert "Resuming at epoch 2" in workers.log(0)

    workers.start(0)
    workers.start(1)
    assert workers.statuses() == [0, 0], workers.log(0) + workers.log(1)
    assert "Resuming at SCST epoch" in workers.log(0)
    assert "on 2 CPUs of 2 workers" in workers.log(0)
    assert "Traceback" not in workers.log(0) + workers.log(1)
    assert_close(tmp_path / "0" / "run", alone)
    assert (tmp_path / "0" / "run" / "report.html").is_file()
    assert not list((tmp_path / "1").iterdir())


@pytest.mark.slow
def test_the_chiefs_error_reaches_the_other_worker(workers, tmp_path):
    (tmp_path / "0" / "run" / "notes").mkdir(parents=True)
    workers.start(0)
    workers.start(1)
    assert workers.statuses() == [1, 1]
    assert "The chief has stopped: run holds other files" in workers.log(1)


@pytest.mark.slow
def test_a_worker_with_other_data_stops_both(workers, colours_folder, tmp_path):
    other = shutil.copytree(colours_folder, tmp_path / "other")
    (other / "images" / "00_red.png").unlink()
    workers.start(0)
    workers.start(1, f"--images={other / 'images'}")
    assert workers.statuses() == [1, 1]
    assert "Another worker cannot start" in workers.log(0)
    assert "other images, captions or splits than the chief's" in workers.log(1)


@pytest.mark.parametrize(
    ("task", "place"),
    [(("chief", 0), 0), (("worker", 1), 2), (("worker", 2), None), (("evaluator", 0), None)],
)
def test_a_workers_place_in_tf_config(task, place, monkeypatch):
    cluster = {"worker": ["b:1", "c:1"], "chief": ["a:1"]}
    config = {"cluster": cluster, "task": {"type": task[0], "index": task[1]}}
    monkeypatch.setenv("TF_CONFIG", json.dumps(config))
    if place is None:
        with pytest.raises(SettingsError, match="TF_CONFIG cannot be used"):
            worker_index_and_count()
    else:
        assert worker_index_and_count() == (place, 3)
