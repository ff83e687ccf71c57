import json
import shutil
from pathlib import Path
from unittest import mock

import pytest

import mtsm
from mtsm.report.curves import draw_curves
from tests.helpers import call, rows_of, write_files


def test_a_report_shows_the_runs_own_validation_split_and_needs_no_data(trained_run):
    run = mtsm.RunFolder(shutil.copytree(trained_run, "run"))
    assert call("report", "run").stdout == "run/report.html\n"
    assert "On 3 val images" in run.report.read_text()

    manifest = json.loads(run.manifest.read_text())
    manifest["data"]["dataset"] = "moved"
    run.manifest.write_text(json.dumps(manifest))
    assert "left as it was" in call("report", "run", status=1).stderr
    assert "On 3 val images" in run.report.read_text()
    assert "no scores or gallery" in call("report", "run", "run").stderr
    page = Path("report.html").read_text()
    assert "Validation CIDEr" in page
    assert "<img" not in page


def test_a_report_without_data_replaces_only_one_without_scores(trained_run):
    for _ in range(2):
        assert "no --dataset" in call("report", "pretrained").stderr
    call("report", trained_run, "--out", "report.html")
    assert "left as it was" in call("report", "pretrained", status=1).stderr
    assert "On 3 val images" in Path("report.html").read_text()


@pytest.mark.slow
def test_runs_of_words_and_of_characters_are_scored_alike(trained_run, colours, monkeypatch):
    captioner, val = mtsm.load(trained_run), colours.split("val")
    letters = mtsm.Vocabulary.build(val.captions, min_count=1, characters=True)
    model = mtsm.Captioner(letters, captioner.model.settings, captioner.model.decoding)
    mtsm.save(mtsm.ImageCaptioner(captioner.extractor, model), "letters")
    page = mtsm.write_report([trained_run, "letters"], "r.html", val).read_text()

    monkeypatch.setenv("PATH", "")
    by_words = mtsm.evaluate(captioner, val)
    references = {one.image_id: one.captions for one in val}
    by_characters = mtsm.score(by_words.captions, references, characters=True)
    assert f"<td>{by_characters['CIDEr']:.1f}" in page
    assert f"<td>{by_words['CIDEr']:.1f}" not in page


def test_curves_count_on_through_scst_and_leave_out_its_surrogate_loss(monkeypatch):
    def lines(figure, title):
        return [line.get_xydata().tolist() for line in figure.axes[0].lines]

    monkeypatch.setattr("mtsm.report.curves._svg", lines)
    first = {"stage": "cross_entropy", "epoch": 1, "loss": 3, "val_CIDEr": 50}
    second = {"stage": "scst", "epoch": 1, "loss": -1, "reward": 0.5, "val_CIDEr": 60}
    assert draw_curves([[first, second], []]) == {
        "Training loss": [[[1, 3]]],
        "SCST reward": [[[2, 0.5]]],
        "Validation CIDEr": [[[1, 50]], [[2, 60]]],
    }


def test_a_named_data_set_is_split_as_the_run_that_was_trained_on_it_did(trained_run, colours):
    rows = [f"{one.path},A wall,{index // 2}\n" for index, one in enumerate(colours)]
    table = write_files(Path(), {"t.csv": "image,caption,article\n" + "".join(rows)}) / "t.csv"
    tuned = mtsm.RunFolder(shutil.copytree(trained_run, "tuned"))
    data = {"dataset": str(table.absolute()), "options": {"group_column": "article"}}
    tuned.manifest.write_text(json.dumps(json.loads(tuned.manifest.read_text()) | {"data": data}))
    with mock.patch.object(mtsm, "write_report") as write:
        call("report", trained_run, "tuned", "--dataset", table)
    grouped, plain = (mtsm.load_dataset(table, **x).split("val") for x in (data["options"], {}))
    assert rows_of(write.call_args.args[2]) == rows_of(grouped) != rows_of(plain)
