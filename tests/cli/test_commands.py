import json
import re
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import openpyxl
import pytest
from PIL import Image

import mtsm
from mtsm.datasets.formats.results import read_results
from mtsm.metrics.metric import metric_names
from tests.helpers import COLOURS, call, json_lines, noise_image


@pytest.fixture(autouse=True)
def in_empty_folder_without_java(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")  # METEOR takes a quarter of a minute to start.


@pytest.fixture
def tiny(tiny_changes):
    return [f"--set={name}={value}" for name, value in tiny_changes.items()]


@pytest.mark.slow
def test_train_then_resume_with_nothing_but_the_run(colours_folder, tiny, tmp_path):
    folder = shutil.copytree(colours_folder, tmp_path / "walls")
    (folder / "images" / "00_red.png").write_text("broken")
    result = call("train", "walls", *tiny, "--epochs", 1, "--seed", 3, "--features", "store")
    assert result.stdout.startswith("Saved runs/walls-mtsm-small (epoch 1 of 1")
    assert "00_red.png is not an image" in result.stderr
    assert "18_red.png: " in result.stderr  # A sample caption.

    run = mtsm.RunFolder("runs/walls-mtsm-small")
    assert "18_red.png" in run.report.read_text()
    run.report.unlink()
    call("train", "--resume", "--out", "runs/walls-mtsm-small", "--epochs", 2, "--no-report")
    assert "finished already" in call("train", "walls", "--resume", "--no-report").stderr
    assert not run.report.exists()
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
    assert list(lines[0]) == ["caption", "image", "score", "truncated", "words", "regions"]
    assert all(round(x, 4) == x for region in lines[0]["regions"] for x in region["box"])
    assert lines[0]["regions"][0] == {"box": [0, 0, 1, 1], "label": "whole image", "probability": 1}


def test_an_image_alone_is_not_traced_and_gets_the_same_caption(trained_run, colours):
    paths, options = [one.path for one in colours.take(4)], ["--model", trained_run, "--json"]
    together = json_lines(call("caption", *paths, *options))[0]
    with mock.patch.object(mtsm.RegionExtractor, "_traced_call", None):
        (alone,) = json_lines(call("caption", paths[0], *options))
    assert alone["caption"] == together["caption"]
    assert alone["score"] == pytest.approx(together["score"], abs=1e-3)
    for own, theirs in zip(alone["regions"], together["regions"], strict=True):
        assert own["box"] == pytest.approx(theirs["box"], abs=2e-4)


def test_caption_takes_decoding_settings(trained_run, colours):
    options = ["--model", trained_run, "--beam-size", 1, "--set", "decode.max_length=2"]
    assert call("caption", colours[0].path, *options).stdout == f"{colours[0].path}\ta red\n"


def test_evaluate_writes_results_that_score_reads(trained_run, colours_folder, tmp_path):
    run = shutil.copytree(trained_run, tmp_path / "run")
    result = call("evaluate", run, colours_folder, "--json")
    (scores,) = json_lines(result)
    assert list(scores) == metric_names()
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
    assert json_lines(result) == [dict.fromkeys(metric_names())]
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


def test_inspect_finds_copies_and_says_what_adapts(colours, tmp_path):
    for name, index in ("a.png", 0), ("b.png", 0), ("c.png", 1):
        shutil.copy(colours[index].path, name)
    Path("c.csv").write_text("a.png,One,train\nb.png,Two,test\nc.png,Three,train\nc.png,,val")
    (summary,) = json_lines(call("inspect", ".", "--json", "--set", "train.epochs=1"))
    assert summary["columns"] == {"image": "column 1", "captions": "column 2", "split": "column 3"}
    assert summary["duplicate_images"] == [["a.png", "b.png"]]
    assert summary["vocabulary"] == {"words": 2, "unknown_share": 0}
    assert [one["name"] for one in summary["adapted_settings"]] == [
        "text.min_count",
        "train.batch_size",
    ]
    shown = call("inspect", ".").stdout
    assert "a.png in train = b.png in test\n            c.png in train = c.png in val" in shown
    assert "text.min_count is 1, because there are only 2 training captions" in shown


@pytest.mark.slow
def test_thirty_photos_and_a_spreadsheet_train_to_their_captions(tiny, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Photo", "Description", "Article"])
    texts = {"red": "USB-C, 12.5 oz", "green": "Große Tasse (grün)", "blue": 'A 5" mug.'}
    for index in range(30):
        colour = list(COLOURS)[index % 3]
        Image.fromarray(noise_image(index, colour=COLOURS[colour])).save(f"{index}.png")
        book.active.append([f"{index}.png", texts[colour], index // 2])
    book.save("shop.xlsx")
    chosen = [flag for flag in tiny if not re.search("min_count|batch_size|max_length", flag)]
    options = ["--group-column", "Article", "--set", "text.verbatim=true", "--out", "run"]
    options.append("--no-report")
    said = call("train", "shop.xlsx", *chosen, *options).stderr
    for name in "text.min_count", "train.batch_size", "train.epochs", "train.keep":
        assert f"{name} is " in said
    lines = json_lines(call("caption", "0.png", "1.png", "2.png", "--model", "run", "--json"))
    assert [line["caption"] for line in lines] == list(texts.values())

    # Later commands split the table as training did, without being told again.
    assert "finished already" in call("train", "--resume", "--out", "run", "--no-report").stderr
    again = call("train", "shop.xlsx", *chosen, *options, "--preset", "mtsm-small", "--resume")
    assert "finished already" in again.stderr
    call("evaluate", "run", ".", "--out", "run/test.json")
    held_out = mtsm.load_dataset("shop.xlsx", group_column="Article").split("test")
    assert list(read_results(Path("run/test.json"))) == [one.name for one in held_out]


def test_score_takes_what_caption_prints(trained_run, colours, colours_folder):
    paths = [one.path for one in colours.take(2)]
    Path("my lines.jsonl").write_text(
        call("caption", *paths, "--model", trained_run, "--json").stdout
    )
    (scores,) = json_lines(call("score", "my lines.jsonl", colours_folder, "--json"))
    assert scores["ROUGE-L"] == pytest.approx(100)


def test_presets_shows_every_value():
    shown = {name: {} for name in mtsm.PRESETS}
    for table in call("presets").stdout.split("\n\n"):
        (_, *names), *rows = map(str.split, table.splitlines())
        for key, *cells in rows:
            for name, cell in zip(names, cells, strict=True):
                for each in shown if name == "all" else [name]:
                    shown[each][key] = cell
    for name, preset in mtsm.PRESETS.items():
        assert shown[name] == {key: str(value) for key, value in preset.flatten().items()}
    assert ["model.decoder_mixer", "deep"] in map(
        str.split, call("presets", "fc4").stdout.split("\n")
    )


@pytest.mark.slow
def test_scst_from_a_finished_run_and_both_as_an_ensemble(trained_run, colours_folder, colours):
    options = ["--scst-epochs", 1, "--set", "scst.reward=bleu4"]
    result = call("train", "--from", trained_run, *options)
    assert result.stdout.startswith("Saved runs/run-continued (SCST epoch 1 of 1")
    assert re.search("SCST epoch 1/1: .*reward .*baseline .*entropy .*length", result.stderr)
    run = mtsm.RunFolder("runs/run-continued")
    assert [record["stage"] for record in run.read_history()] == ["scst"]

    models = ["--model", run.path, "--model", run.before_scst]
    assert "a red wall" in call("caption", colours[0].path, *models).stdout
    call("evaluate", run.path, colours_folder, "--ensemble", trained_run, "--beam-size", 1)
    assert len(list(run.results.glob("*-test-beam_size=1-ensemble.json"))) == 1


@pytest.mark.slow
def test_a_run_from_another_may_extract_in_another_precision(trained_run):
    options = ["--epochs", 1, "--set", "features.precision=mixed_bfloat16", "--no-report"]
    call("train", "--from", trained_run, *options)
    store = mtsm.FeatureStore(mtsm.RunFolder("runs/run-continued").stored_features())
    assert store.settings.precision == "mixed_bfloat16"


def test_evaluate_extracts_in_the_precision_that_is_named(trained_run, colours_folder):
    options = ["--precision", "mixed_bfloat16", "--features", "store", "--out", "captions.json"]
    call("evaluate", trained_run, colours_folder, *options)
    assert mtsm.FeatureStore("store").settings.precision == "mixed_bfloat16"


def test_caption_gives_the_n_best(trained_run, colours):
    (line,) = json_lines(
        call("caption", colours[0].path, "--model", trained_run, "-n", 4, "--json")
    )
    assert line["candidates"][0] == {"caption": line["caption"], "score": line["score"]}
    assert len({candidate["caption"] for candidate in line["candidates"]}) == 4
    scores = [candidate["score"] for candidate in line["candidates"]]
    assert scores == sorted(scores, reverse=True)


def test_caption_draws_samples(trained_run, colours):
    options = ["--model", trained_run, "-n", 5, "--temperature", 5, "--top-k", 4, "--seed", 0]
    lines = call("caption", colours[0].path, *options).stdout.splitlines()
    names, texts, scores = zip(*(line.split("\t") for line in lines), strict=True)
    assert names == (str(colours[0].path),) * 5
    assert len(set(texts)) > 1
    assert max(map(float, scores)) < 0


@pytest.mark.slow
def test_imported_features_need_no_images(colours_folder, colours, store, tiny, tmp_path):
    folder = shutil.copytree(colours_folder, "walls", ignore=shutil.ignore_patterns("images"))
    (tmp_path / "arrays").mkdir()
    for one in colours:
        regions = store[one.key()]
        np.savez(
            tmp_path / "arrays" / one.path.stem, feat=regions.features[:, :20], boxes=regions.boxes
        )
    result = call("import", "arrays", "--out", "store")
    assert result.stdout == "store: 24 images, 3.0 regions an image, 20 wide\n"
    options = ["--features", "store", "--out", "run", "--epochs", 8, "--set=train.patience=none"]
    call("train", folder, *tiny, *options)
    assert json_lines(call("evaluate", "run", folder, "--json"))[0]["BLEU-1"] == pytest.approx(100)
    assert Path("run/report.html").read_text().count("No image file") == 3
    refusal = call("caption", colours[0].path, "--model", "run", status=1).stderr
    assert "imported features ('bottom-up')" in refusal
    other = call("evaluate", "run", folder, "--features", store.path, status=1).stderr
    assert "features.imported is None there" in other


@pytest.mark.soak
@pytest.mark.parametrize("width", [32, 512])
def test_fc4_takes_both_stages_on_bottom_up_features(width, sample_data):
    formats = sample_data / "formats"
    captions = shutil.copy(next(formats.glob("karpathy/*.json")), ".")  # Without its images.
    assert "5 images" in call("import", formats / "bottom_up", "--out", "store").stdout
    options = ["--preset", "fc4", "--epochs", 3, "--scst-epochs", 2, "--set", "text.min_count=1"]
    options += [f"--set=model.width={width}", f"--set=model.inner_width={4 * width}"]
    call("train", captions, "--features", "store", "--out", "run", *options)
    history = mtsm.RunFolder("run").read_history()
    assert [record["stage"] for record in history] == ["cross_entropy"] * 3 + ["scst"] * 2
    assert history[2]["loss"] < history[0]["loss"]
    call("evaluate", "run", captions, "--out", "results.json")
    assert [one["image_id"] for one in json.loads(Path("results.json").read_text())] == [391895]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["train", "nowhere"], 2, "nowhere"),
        (["train", "--preset", "huge"], 2, "no preset 'huge'"),
        (["train", "--set", "model.width"], 2, "GROUP.KEY=VALUE"),
        (["train", "--epochs", "-1"], 2, "train.epochs"),
        (["train", "--epochs", "0"], 2, "only with --from"),
        (["train", "--from", "."], 1, "not a run folder"),
        (["train", "--set", "scst.reward=spice"], 2, "cider, bleu4, rouge"),
        (["train", "--scst-epochs", "1", "--set", "scst.reward=custom"], 2, "stores no code"),
        (["train", "--set", "decode.prompt=Hello"], 2, "takes no decode.prompt"),
        (["import", ".", "--out", "store"], 1, "is not a folder of .npy"),
        (["train", "--images", "."], 2, "needs a DATASET"),
        (["train", "."], 1, "no caption file"),
        (["extract", ".", "--out=s", "--runner=Flink", "--prest=fc4"], 2, "--preset"),
        (["extract", ".", "--out=s", "--num_workers=2"], 2, "need --runner"),
        (["caption", "a.jpg", "--model", ".", "--server", "127.0.0.1"], 2, "not both"),
        (["caption", "a.jpg", "--model", "nowhere"], 2, "nowhere"),
        (["train", "--from", "pretrained"], 2, "Give a DATASET"),
        (["report", "."], 1, "not a run folder"),
        (["report", "pretrained", "--split", "val"], 2, "--dataset"),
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


def test_evaluate_replaces_nothing_but_its_own_results(trained_run, colours_folder, tmp_path):
    run, data = shutil.copytree(trained_run, "run"), shutil.copytree(colours_folder, Path("data"))
    captions = (table := data / "Flickr8k.token.txt").read_text()
    assert table.name in call("evaluate", run, data, "--out", table, status=2).stderr
    assert table.read_text() == captions
    for size in 1, 1, 2:
        call("evaluate", run, data, "--beam-size", size)
    names = sorted(path.name for path in Path("run/results").iterdir())
    assert names == ["data-test-beam_size=1.json", "data-test-beam_size=2.json"]
