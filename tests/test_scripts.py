import argparse
import importlib
import json
import runpy
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

import mtsm
from tests.helpers import tiny_model

BENCHMARKS, SCRIPTS, STUDIES, TOOLS = (
    Path(__file__).parents[1] / name for name in ("benchmarks", "scripts", "studies", "tools")
)


@pytest.fixture
def study_cost(monkeypatch):
    monkeypatch.syspath_prepend(STUDIES)
    return importlib.import_module("cost")


@pytest.fixture
def study_ablation(monkeypatch):
    monkeypatch.syspath_prepend(STUDIES)
    return importlib.import_module("ablation")


@pytest.fixture
def workload(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module("sides.workload")


def test_the_benchmarks_batches_have_the_stated_shape(workload):
    batch = workload.make_batches(1, 32, "3-17")[0]
    regions, words = batch["region_mask"].sum(-1), (batch["token_ids"] > 3).sum(-1)
    assert words.shape == (32, 5)
    assert words.mean() == pytest.approx(10.5, abs=0.5)
    assert 3 <= regions.min() <= regions.max() <= 17


def test_the_benchmark_counts_the_models_own_matrices(workload):
    """Each is used once for every region, or for every token."""
    batch, sizes = workload.make_batches(1, 4, "3-17")[0], {"width": 16, "inner_width": 24}
    model = tiny_model(num_words=workload.WORDS, encoder_layers=2, feature_width=2048, **sizes)

    def count(*layers):
        return sum(
            w.numpy().size for x in layers for w in x.weights if w.ndim == 2 and 64 not in w.shape
        )

    memory = count(*(block.cross_attention.key_value for block in model.decoder.blocks))
    a_region = 6 * (count(*model.encoder.blocks) + memory) + 4 * count(model.encoder.stem)
    a_token = 6 * (count(*model.decoder.blocks) - memory + count(model.decoder.embedding) / 2)
    flop = a_region * batch["region_mask"].sum() + a_token * (batch["token_ids"][..., 1:] > 0).sum()
    assert workload.training_gflop(batch, 16, 24, layers=2) == pytest.approx(flop / 1e9)


@pytest.mark.slow
def test_mtsms_side_of_the_benchmark_times_each_run(workload):
    side = importlib.import_module("sides.ours").Side("float32", threads=0, preset="mtsm-small")
    for row in side.cross_entropy, side.beam_search, side.scst:
        turns = []
        row(workload.make_batches(1, 2, "3-17"), clock := workload.Clock(partial(turns.append, 1)))
        assert len(clock.seconds) == len(turns) == 3


def test_the_feeding_benchmark_finds_the_store_mixed(workload, tmp_path):
    benchmark = importlib.import_module("feeding")
    benchmark.generate(tmp_path, 1100)
    assert len(list(tmp_path.glob("store/shards/*"))) == 3
    assert abs(benchmark.feed(tmp_path)[1]) < 0.1


def test_the_reward_benchmark_compares_each_reward(colours_folder, capsys):
    runpy.run_path(BENCHMARKS / "reward.py")["main"](colours_folder, images=2, samples=2)
    lines = capsys.readouterr().out.splitlines()
    assert [line.partition(":")[0] for line in lines] == ["cider", "bleu4", "rouge"]


def test_the_reading_benchmark_reads_both_sizes():
    command = [sys.executable, BENCHMARKS / "reading.py", "--images", "300"]
    rows = subprocess.check_output(command, text=True).splitlines()[2:]
    assert [row.split()[1] for row in rows] == ["30", "300"]


@pytest.mark.parametrize("name", ["table", "workbook"])
def test_the_fuzzers_seeds_are_valid(name, tmp_path):
    target = runpy.run_path(TOOLS / "fuzz.py")["TARGETS"][name](tmp_path)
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


@pytest.mark.soak
def test_the_cost_study_sees_a_larger_batchs_memory(study_cost):
    sizes = {"width": 16, "inner_width": 16, "encoder_layers": 1, "decoder_layers": 1}
    small, large = (
        study_cost.in_fresh_process(study_cost.training("fc4", size), **sizes) for size in (10, 50)
    )
    more_features = 40 * 50 * 2048 * 4 / 1e9
    assert large["tensor_gigabytes"] - small["tensor_gigabytes"] > more_features


@pytest.mark.soak
def test_the_sweep_resumes_from_its_results_alone(colours_folder, tiny_changes, store, tmp_path):
    def sweep(*more):
        changes = [f"--set={name}={value}" for name, value in tiny_changes.items()]
        command = [sys.executable, STUDIES / "quality.py", colours_folder, *changes]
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


def test_no_two_rows_of_the_ablation_have_the_same_settings(study_ablation):
    settings = [study_ablation.settings_of(name, {}) for name in study_ablation.ROWS]
    assert len(set(settings)) == len(settings)


@pytest.mark.soak
def test_the_ablation_compares_a_row_with_its_parent(
    study_ablation, colours, colours_folder, tiny_changes, tmp_path, monkeypatch, capsys
):
    row = study_ablation.Row
    rows = {
        "short": row("One step", None, {"train.epochs": 1, "train.batch_size": 18}),
        "longer": row("Trained", "short", {"train.epochs": 12, "train.batch_size": 2}),
    }
    monkeypatch.setattr(study_ablation, "ROWS", rows)
    changes = [f"{key}={value}" for key, value in tiny_changes.items() if "batch" not in key]
    options = {"images": 18, "photos_timed": 2, "rounds": 1, "only": None, "set": changes}
    folders = {"dataset": colours_folder, "photos": colours_folder, "runs": tmp_path}
    study_ablation.main(argparse.Namespace(**options, **folders))

    printed = [line.split(" | ") for line in capsys.readouterr().out.strip().splitlines()[-2:]]
    runs = (mtsm.load(tmp_path / name) for name in rows)
    before, after = (study_ablation.score(run, colours.split("val"))["CIDEr"] for run in runs)
    assert after > before
    assert [cells[3] for cells in printed] == [f"{before:.1f}", f"{after:.1f}"]
    assert printed[1][4] == "1"
    assert printed[1][5].startswith(f"{after - before:+.1f} (")


@pytest.mark.parametrize(
    ("caption", "sentence"),
    [
        ("a dog 's ball , red .", "A dog's ball, red."),
        ('A sign that says " Stop " ( twice ) .', 'A sign that says "Stop" (twice).'),
        ("TWO CATS  ON\nA BED ", "Two cats on a bed."),
        ('A sign that says "Go!"', 'A sign that says "Go!"'),
        ("A UPS truck,", "A UPS truck."),
    ],
)
def test_general_is_trained_on_sentences(caption, sentence, monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    assert importlib.import_module("train_general").as_sentence(caption) == sentence


def test_a_share_of_the_last_stage_is_shipped(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(SCRIPTS)
    runs, model = [mtsm.RunFolder(tmp_path / name) for name in "ab"], tiny_model()
    for run, value in zip(runs, (1, 6), strict=True):
        run.path.mkdir()
        model.set_weights([0 * weight + value for weight in model.get_weights()])
        run.write_model(model)
    shipped = importlib.import_module("shipping").blended(runs, 0.6)
    assert {float(x) for weight in shipped.get_weights() for x in weight.flat} == {4}


def test_halved_weights_load_as_their_rounded_values(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(SCRIPTS)
    run, model = mtsm.RunFolder(tmp_path), tiny_model()
    run.write_model(model)
    importlib.import_module("shipping").halve_weights(run.model)
    for loaded, weight in zip(run.read_model().get_weights(), model.get_weights(), strict=True):
        assert loaded.dtype == "float32"
        assert (loaded == weight.astype("float16")).all()
