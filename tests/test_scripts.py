import importlib
import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

SCRIPTS = Path(__file__).parents[1] / "scripts"
BENCHMARK = SCRIPTS / "benchmark_fit.py"


@pytest.fixture
def study_cost(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    return importlib.import_module("study_cost")


def test_the_benchmarks_batches_have_the_stated_shape():
    batch = runpy.run_path(BENCHMARK)["make_batch"](np.random.default_rng(0))
    regions, words = batch["region_mask"].sum(-1), (batch["token_ids"] > 3).sum(-1)
    assert words.shape == (32, 5)
    assert words.mean() == pytest.approx(10.5, abs=0.5)
    assert 3 <= regions.min() <= regions.max() <= 17


@pytest.mark.slow
def test_the_benchmark_times_each_step():
    seconds = runpy.run_path(BENCHMARK)["step_seconds"]("mtsm-small", "float32", steps=2)
    assert len(seconds) == 2
    assert min(seconds) > 0


def test_the_reward_benchmark_compares_each_reward(colours_folder, capsys):
    runpy.run_path(SCRIPTS / "benchmark_reward.py")["main"](colours_folder, images=2, samples=2)
    lines = capsys.readouterr().out.splitlines()
    assert [line.partition(":")[0] for line in lines] == ["cider", "bleu4", "rouge"]


def test_the_reading_benchmark_reads_both_sizes():
    command = [sys.executable, SCRIPTS / "benchmark_reading.py", "--images", "300"]
    rows = subprocess.check_output(command, text=True).splitlines()[2:]
    assert [row.split()[1] for row in rows] == ["30", "300"]


@pytest.mark.parametrize("name", ["table", "workbook"])
def test_the_fuzzers_seeds_are_valid(name, tmp_path):
    target = runpy.run_path(SCRIPTS / "fuzz.py")["TARGETS"][name](tmp_path)
    assert all(target.parse(seed).captions for seed in target.seeds)


def test_the_cost_study_stretches_captions_and_reports_every_point(study_cost, tmp_path):
    usual, longer = ((study_cost.make_batch(50, f)["token_ids"] > 3).sum() for f in (1.0, 1.8))
    assert longer / usual == pytest.approx(1.8, abs=0.02)
    results = study_cost.Results(tmp_path / "cost.jsonl")
    names = ["tensor_gigabytes", "process_gigabytes", "step_seconds", "encoder_seconds"]
    for point in study_cost.all_points():
        value = point["batch_size"] * point["length_factor"] + (point["preset"] == "fc-sa")
        values = dict.fromkeys([*names, "captions_a_second"], value)
        results.add(point | values | {"device": "CPU", "parameters": 1})
    study_cost.write_report(study_cost.Results(results.path), tmp_path)
    text = (tmp_path / "cost.md").read_text()
    assert "| 100 | 100.00 | 101.00 | 100.00 | 101.00 | 8.1 | 10.9 |" in text
    assert "| 1.8 | 90.00 | 91.00 |" in text
    assert (tmp_path / "cost.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_cost_study_sees_a_larger_batchs_memory(study_cost):
    sizes = {"width": 16, "inner_width": 16, "encoder_layers": 1, "decoder_layers": 1}
    small, large = (
        study_cost.in_fresh_process(study_cost.training("fc4", size), **sizes) for size in (10, 50)
    )
    more_features = 40 * 50 * 2048 * 4 / 1e9
    assert large["tensor_gigabytes"] - small["tensor_gigabytes"] > more_features


@pytest.mark.slow
def test_the_sweep_resumes_from_its_results_alone(colours_folder, tiny_changes, store, tmp_path):
    def sweep(*more):
        changes = [f"--set={name}={value}" for name, value in tiny_changes.items()]
        command = [sys.executable, SCRIPTS / "study_quality.py", colours_folder, *changes]
        command += ["--features", store.path, "--only", "fc-sa, no mask", "--epochs", "1", *more]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    first, out = sweep(), tmp_path / "runs" / "studies"
    assert first.returncode == 0, first.stderr
    row = json.loads((out / "quality.jsonl").read_text())
    assert f"{row['CIDEr']:.1f} | 125.2 |" in (out / "quality.md").read_text()
    settings = json.loads(next(out.parent.glob("sweep/*/fc-sa-no-mask-0/run.json")).read_text())
    assert settings["settings"]["model"]["look_ahead_mask"] is False

    shutil.rmtree(out.parent / "sweep")
    assert sweep().returncode == 0
    assert not (out.parent / "sweep").exists()
    assert "other data or settings" in sweep("--epochs", "2").stderr
