"""Addresses for paths, a full disk, a closed terminal, and GPUs."""

import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import click
import numpy as np
import pytest
import tensorflow as tf

import mtsm
from mtsm.cli.main import main
from mtsm.errors import SettingsError
from mtsm.utils import devices
from mtsm.utils.files import local_path
from tests.helpers import call, files_limited_to, soak, write_files

ADDRESS = "gs://bucket/model"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")


def test_every_path_of_every_command_refuses_an_address():
    every = [parameter for command in main.commands.values() for parameter in command.params]
    paths = [parameter for parameter in every if isinstance(parameter.type, click.Path)]
    assert len(paths) > 25
    for parameter in paths:
        with pytest.raises(click.BadParameter, match="is an address"):
            parameter.type.convert(ADDRESS, parameter, None)
    assert "is an address" in call("caption", "s3://bucket/a.jpg", status=1).stderr
    assert local_path("./gs:/folder") == Path("gs:/folder").absolute()


@pytest.mark.parametrize("address", [ADDRESS, Path(ADDRESS)])
def test_python_refuses_an_address_too(address, trained_run, colours, extractor, tiny_settings):
    captioner = mtsm.load(trained_run)
    for use in (
        mtsm.load,
        mtsm.load_dataset,
        lambda path: mtsm.save(captioner, path),
        lambda path: mtsm.export(captioner, path),
        lambda path: mtsm.train(colours, path, tiny_settings),
        lambda path: mtsm.extract_features(colours, extractor, path),
        lambda path: mtsm.import_features(path, "store"),
        lambda path: mtsm.write_report(trained_run, path),
        lambda path: mtsm.write_gallery([], path),
    ):
        with pytest.raises(SettingsError, match="is an address"):
            use(address)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "name",
    [
        *("table", "sidecars", "evaluate", "report", "extract", "import", "train", "export"),
        soak("gallery"),
    ],
)
@pytest.mark.slow
def test_a_full_disk_is_named_and_leaves_earlier_files_whole(
    name, trained_run, colours, colours_folder, tiny_changes, capfd
):
    changes = [f"--set={key}={value}" for key, value in tiny_changes.items()]
    photo = write_files(Path("in"), {"a.png": colours[0].path.read_bytes()}) / "a.png"
    np.save("in/1.npy", np.ones((3, 8), "float32"))
    files = {"old.csv": '\ufeff"image","caption","score","error"\n', "old.json": "[]\n"}
    title = "Captions" if name == "gallery" else "A report"
    write_files(
        Path(), files | {"old.html": f'<meta name="generator" content="mtsm"><title>{title}'}
    )
    size, *arguments = {
        "table": [4, "caption", photo, "--model", trained_run, "--csv", "old.csv"],
        "gallery": [4, "caption", photo, "--model", trained_run, "--html", "old.html"],
        "sidecars": [4, "caption", photo, "--model", trained_run, "--sidecars"],
        "evaluate": [4, "evaluate", trained_run, colours_folder, "--out", "old.json"],
        "report": [4, "report", "pretrained", "--out", "old.html"],
        "extract": [1000, "extract", colours_folder, "--out", ".new", *changes],
        "import": [4, "import", "in", "--out", ".new"],
        "train": [20_000, "train", colours_folder, "--out", ".new", "--epochs", 1, *changes],
        "export": [20_000, "export", trained_run, "--out", "models"],
    }[name]

    def contents():
        return {path: path.read_bytes() for path in Path().glob("[!.]*/**/*") if path.is_file()} | {
            path: path.read_bytes() for path in Path().glob("old.*")
        }

    before = contents()
    with capfd.disabled(), files_limited_to(size):
        result = call(*arguments, status=1)
    assert "Free some space" in result.stderr
    assert contents() == before


CLOSED_TERMINAL = """
import sys, time
from mtsm.utils.signals import sigterm_as_ctrl_c, uninterrupted
try:
    with sigterm_as_ctrl_c(), uninterrupted() as received:
        print("ready", flush=True)
        while not received:
            time.sleep(0.01)
        print("saving", file=sys.stderr, flush=True)
        open("saved", "w").close()
except KeyboardInterrupt:
    sys.exit(7)
"""


def test_a_closed_terminal_stops_the_work_after_its_save():
    terminal, childs_end = pty.openpty()
    with subprocess.Popen(
        [sys.executable, "-c", CLOSED_TERMINAL],
        stdout=childs_end,
        stderr=childs_end,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as process:
        os.close(childs_end)
        assert os.read(terminal, 5) == b"ready"
        os.close(terminal)
        process.send_signal(signal.SIGHUP)
        assert process.wait(timeout=30) == 7
    assert Path("saved").exists()


def test_memory_growth_is_on_unless_the_user_has_chosen(monkeypatch):
    monkeypatch.delenv("TF_FORCE_GPU_ALLOW_GROWTH", raising=False)
    for expected in "true", "false":
        call("presets", "mtsm")
        assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == expected
        monkeypatch.setenv("TF_FORCE_GPU_ALLOW_GROWTH", "false")


@pytest.mark.parametrize(
    ("capability", "cudnn", "said"),
    [
        ((6, 1), (9, 29), "cannot run"),
        ((8, 6), (9, 10), "TF32"),
        ((12, 0), (9, 10), "known to fail"),
    ],
)
def test_a_gpu_is_named_with_its_trap(capability, cudnn, said, monkeypatch, caplog):
    details = {"device_name": "Card", "compute_capability": capability}
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["a GPU"])
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda gpu: details)
    monkeypatch.setattr(devices, "_cudnn_version", lambda: cudnn)
    caplog.set_level("INFO")
    devices.log_devices()
    assert "Running on GPU 0, Card." in caplog.text
    assert said in caplog.text


def test_a_gpu_that_tensorflow_cannot_use_gets_a_warning_unless_hidden(monkeypatch, caplog):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [])
    monkeypatch.setattr(devices, "_DRIVERS_GPUS", write_files(Path(), {"0000:01:00.0": ""}))
    for visible in "-1", "0":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        devices.log_devices()
        assert ("cannot use it" in caplog.text) == (visible == "0")
