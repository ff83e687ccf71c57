"""What only a process of its own can show."""

import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import mtsm
from tests.helpers import demo_photo, png_of_size, soak, write_files

ROOT = Path(__file__).parents[2]
SCRIPT = ROOT / "scripts" / "train_mtsm.py"


def python(*arguments, cwd, **environment):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("command", ["--help", "presets", "score", "inspect"])
def test_light_commands_do_not_import_tensorflow(command, colours_folder, tmp_path):
    (tmp_path / "r.json").write_text(json.dumps([{"image_id": "00_red.png", "caption": "a wall"}]))
    rest = {"score": ["r.json", colours_folder], "inspect": [colours_folder, "--records"]}
    done = python(
        "-X", "importtime", "-m", "mtsm", command, *rest.get(command, []), cwd=tmp_path, PATH=""
    )
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"tensorflow", "keras"}


@pytest.mark.parametrize(
    ("command", "message"), [("caption", "250 megapixels"), ("inspect", "nested too deeply")]
)
def test_a_file_over_a_limit_is_refused_in_little_memory(command, message, trained_run, tmp_path):
    files = {"huge.png": png_of_size(40_000, 40_000), "deep.json": "[" * 10**5 + "]" * 10**5}
    rest = {"caption": ["huge.png", "--model", trained_run], "inspect": ["deep.json"]}
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "mtsm", command, *rest[command]],
        cwd=write_files(tmp_path, files),
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9,) * 2),
    )
    assert done.returncode == 1
    assert message in done.stderr
    assert "| tensorflow" not in re.sub(" +", " ", done.stderr)


@pytest.mark.slow
@pytest.mark.parametrize("imports", ["keras, mtsm", "mtsm.layers, keras"])
def test_keras_alone_loads_a_runs_model(imports, trained_run):
    script = f"import {imports}; print(keras.saving.load_model('model.keras').vocabulary.words)"
    assert "'wall'" in python("-c", script, cwd=trained_run).stdout


@pytest.mark.slow
@pytest.mark.parametrize("imports", ["mtsm", "keras, mtsm"])
def test_python_logs_no_cuda_error_without_a_gpu(imports, tmp_path, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    script = f"import {imports}; import keras; keras.ops.ones(2) + 1"
    assert "cuInit" not in python("-c", script, cwd=tmp_path).stderr


def test_every_public_name_resolves():
    assert all(getattr(mtsm, name) is not None for name in mtsm.__all__)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, soak(signal.SIGTERM)])
def test_a_signal_ends_the_run_and_says_how_to_go_on(
    number, colours_folder, tiny_changes, tmp_path
):
    changes = tiny_changes | {"train.epochs": 10_000, "train.patience": "none"}
    options = [f"--set={name}={value}" for name, value in changes.items()]
    command = [sys.executable, SCRIPT, colours_folder, "--out", tmp_path, *options]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        # A process started in the background inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        try:
            next(line for line in process.stderr if "Epoch 2/" in line)
            process.send_signal(number)
            messages = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert process.returncode == 1
    assert "--resume" in messages
    assert "Traceback" not in messages
    assert mtsm.RunFolder(tmp_path).read_history()[0]["epoch"] == 1


@pytest.mark.slow
def test_the_demo_and_captioning_work_from_a_wheel(tmp_path):
    ignored = shutil.ignore_patterns(".*", "runs", "build", "dist", "*.egg-info", "tests")
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=ignored)
    python("-m", "build", "--wheel", "--outdir", "dist", source, cwd=tmp_path)
    (wheel,) = tmp_path.glob("dist/*.whl")
    python("-m", "pip", "install", "--no-deps", "--target", "site", wheel, cwd=tmp_path)
    shipped = "general/model.keras", "pretrained/model.keras", "exporting/litert/README.md"
    assert all((tmp_path / "site" / "mtsm" / name).is_file() for name in shipped)
    assert any(tmp_path.glob("site/mtsm/runtimes/litert/blank/*.zip"))
    # oneDNN is TensorFlow's default on newer processors, and has faults of its own.
    options = {"cwd": tmp_path, "PYTHONPATH": "site", "TF_ENABLE_ONEDNN_OPTS": "1"}
    assert "/site/" in python("-c", "import mtsm; print(mtsm.__file__)", **options).stdout

    *lines, summary = python("site/bin/mtsm", "train", **options).stdout.splitlines()
    captions = dict(line.split("\t") for line in lines)
    assert summary.startswith("Saved runs/demo-mtsm-small")
    assert "cat" in captions["chelsea.png"]
    assert "motorcycle" in captions["motorcycle_left.png"]

    photo = demo_photo("coffee.png")
    done = python("site/bin/mtsm", "caption", photo, "--model", "runs/demo-mtsm-small", **options)
    assert done.stdout == f"{photo}\t{captions['coffee.png']}\n"


@pytest.mark.slow
def test_tensorboard_reads_a_run_s_logs(trained_run):
    command = [
        sys.executable,
        "-m",
        "tensorboard.main",
        "--inspect",
        "--logdir",
        trained_run / "logs",
    ]
    assert "loss" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
