import json
import shutil

import pytest
from click.testing import CliRunner

import mtsm
from mtsm.cli.main import main
from mtsm.metrics.scoring import METRICS


@pytest.fixture(autouse=True)
def in_empty_folder_without_java(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")  # METEOR takes a quarter of a minute to start.


@pytest.fixture
def tiny(tiny_changes):
    return [f"--set={name}={value}" for name, value in tiny_changes.items()]


def call(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def json_lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_train_then_resume_with_nothing_but_the_run(colours_folder, tiny, tmp_path):
    folder = shutil.copytree(colours_folder, tmp_path / "walls")
    (folder / "images" / "00_red.png").write_text("broken")
    result = call("train", "walls", *tiny, "--epochs", 1, "--seed", 3, "--features", "store")
    assert result.stdout.startswith("Saved runs/walls-mtsm-small (epoch 1 of 1")
    assert "00_red.png is not an image" in result.stderr
    assert "18_red.png: " in result.stderr  # A sample caption.

    call("train", "--resume", "--out", "runs/walls-mtsm-small", "--epochs", 2)
    assert "finished already" in call("train", "walls", "--resume").stderr
    run = mtsm.RunFolder("runs/walls-mtsm-small")
    assert (len(run.read_history()), run.read_settings().train.seed) == (2, 3)
    assert len(mtsm.FeatureStore("store")) == 20


def test_extract_reports_boxes(colours_folder, tiny):
    result = call("extract", colours_folder, "--out", "store", *tiny)
    assert result.stdout == "store: 24 images, 2.0 boxes an image, 0.0% with none\n"
    assert "other settings" in call("extract", colours_folder, "--out", "store", status=1).stderr


def test_caption_keeps_input_order_past_bad_images(trained_run, colours, tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "empty").mkdir()
    shutil.copy(colours[1].path, tmp_path / "folder" / "b.png")
    (tmp_path / "folder" / "a.jpg").write_text("broken")
    paths = [colours[2].path, "missing.jpg", "folder", "empty"]
    lines = json_lines(call("caption", *paths, "--model", trained_run, "--json", status=1))
    names = [str(paths[0]), "missing.jpg", "folder/a.jpg", "folder/b.png", "empty"]
    assert [line["image"] for line in lines] == names
    assert [set(lines[index]) for index in (1, 2, 4)] == [{"image", "error"}] * 3
    assert [lines[index]["caption"].split()[1] for index in (0, 3)] == ["blue", "green"]
    assert lines[0]["score"] < 0
    assert lines[0]["regions"][0] == {"box": [0, 0, 1, 1], "label": "whole image", "probability": 1}


def test_caption_takes_decoding_settings(trained_run, colours):
    options = ["--model", trained_run, "--beam-size", 1, "--set", "decode.max_length=2"]
    assert call("caption", colours[0].path, *options).stdout == f"{colours[0].path}\ta red\n"


def test_evaluate_writes_results_that_score_reads(trained_run, colours_folder, tmp_path):
    run = shutil.copytree(trained_run, tmp_path / "run")
    result = call("evaluate", run, colours_folder, "--json")
    (scores,) = json_lines(result)
    assert tuple(scores) == METRICS
    assert scores["BLEU-4"] == pytest.approx(100)
    assert scores["METEOR"] is None
    assert "the test split" in result.stderr
    assert "Java is not on the PATH" in result.stderr
    (results,) = run.glob("results/*-test.json")
    assert json_lines(call("score", results, colours_folder, "--json")) == [scores]
    assert "BLEU-4   100.0\nMETEOR    null\n" in call("score", results, colours_folder).stdout


def test_evaluate_a_split_without_references(trained_run, colours, tmp_path):
    images = [{"id": 5, "file_name": colours[0].name}, {"id": 6, "file_name": "missing.jpg"}]
    (tmp_path / "image_info_val.json").write_text(json.dumps({"images": images}))
    options = ["--images", colours[0].path.parent, "--out", "out.json", "--json"]
    result = call("evaluate", trained_run, "image_info_val.json", *options, status=1)
    assert json_lines(result) == [dict.fromkeys(METRICS)]
    assert "the val split" in result.stderr
    assert "missing.jpg does not exist" in result.stderr
    (entry,) = json.loads((tmp_path / "out.json").read_text())
    assert (entry["image_id"], entry["caption"][:10]) == (5, "a red wall")


def test_inspect(colours_folder, tmp_path):
    folder = shutil.copytree(colours_folder, tmp_path / "data")
    (folder / "images" / "00_red.png").unlink()
    (folder / "images" / "01_green.png").write_text("broken")
    changes = ["--set", "text.max_length=5", "--set", "text.min_count=12"]
    (summary,) = json_lines(call("inspect", folder, "--json", *changes))
    assert summary["splits"]["train"] == {"images": 18, "captions": 35}
    assert summary["caption_words"]["captions_cut"] == 23
    assert summary["vocabulary"] == {"words": 7, "unknown_share": 11 / (35 * 5 + 17)}
    assert summary["missing_images"] == ["00_red.png"]
    assert summary["unreadable_images"] == ["01_green.png"]
    assert "val         3 images, 6 captions" in call("inspect", folder).stdout
    record = {
        "image": "04_green.png",
        "split": "train",
        "captions": ["A green wall stands there ."],
    }
    assert json_lines(call("inspect", folder, "--records"))[4] == record


def test_presets_shows_every_value():
    rows = {line.split()[0]: line.split()[1:] for line in call("presets").stdout.splitlines()}
    assert rows.pop("setting") == list(mtsm.PRESETS)
    assert rows.keys() == mtsm.Settings().flatten().keys()
    assert rows["model.width"] == ["256", "512", "512"]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["train", "nowhere"], 2, "nowhere"),
        (["train", "--preset", "huge"], 2, "no preset 'huge'"),
        (["train", "--set", "model.width"], 2, "GROUP.KEY=VALUE"),
        (["train", "--epochs", "-1"], 2, "train.epochs"),
        (["train", "--images", "."], 2, "needs a DATASET"),
        (["train", "."], 1, "no caption file"),
        (["caption", "a.jpg"], 2, "--model"),
        (["caption", "a.jpg", "--model", "."], 1, "not a run folder"),
        (["caption", "a.jpg", "--model", ".", "--set", "model.width=8"], 2, "Only decode"),
        (["evaluate", ".", ".", "--split", "best"], 2, "train, val or test"),
        (["inspect", ".", "--json", "--records"], 2, "not both"),
    ],
)
def test_a_mistake_gets_a_message_and_leaves_nothing(arguments, status, message, tmp_path):
    result = call(*arguments, status=status)
    assert message in result.stderr
    assert not result.stdout
    assert not list(tmp_path.iterdir())
