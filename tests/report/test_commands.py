import csv
import json
import shutil
from pathlib import Path

import pytest

import mtsm
from mtsm.errors import ImageError
from mtsm.models.caption import Candidate
from mtsm.report.curves import draw_curves
from mtsm.report.spreadsheet import write_csv
from tests.helpers import call


def read_csv(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, quoting=csv.QUOTE_NONNUMERIC))


def test_a_report_shows_the_runs_own_validation_split_and_needs_no_data(trained_run):
    run = mtsm.RunFolder(shutil.copytree(trained_run, "run"))
    assert call("report", "run").stdout == "run/report.html\n"
    assert "On 3 val images" in run.report.read_text()

    manifest = run.read_manifest()
    manifest["data"]["dataset"] = "moved"
    run.manifest.write_text(json.dumps(manifest))
    assert "give --dataset" in call("report", "run", "run").stderr
    page = Path("report.html").read_text()
    assert "Validation CIDEr" in page
    assert "<img" not in page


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


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", "＝1"])
def test_what_a_spreadsheet_would_run_stays_text(text):
    caption = mtsm.Caption(text, -1.5, None, (Candidate(text, -1.5),))
    write_csv([(text, caption), ('é,"\n\udcff', ImageError(text))], Path("c.csv"))
    assert read_csv("c.csv")[1:] == [
        [f"'{text}", f"'{text}", -1.5, ""],
        ['é,"\n\ufffd', "", "", f"'{text}"],
    ]


def test_caption_writes_what_it_prints_as_a_table(trained_run, colours):
    options = ["--model", trained_run, "-n", 2, "--csv", "c.csv"]
    printed = call("caption", colours[0].path, "none.jpg", *options, status=1).stdout.splitlines()
    header, *rows, bad = read_csv("c.csv")
    assert header == ["image", "caption", "score", "error"]
    assert [f"{name}\t{text}\t{score:.3f}" for name, text, score, _ in rows] == printed
    assert bad == ["none.jpg", "", "", "none.jpg does not exist."]


@pytest.mark.parametrize("flag", ["--html", "--csv"])
def test_a_forgotten_file_name_costs_no_photo(flag, trained_run, colours):
    photo = Path(shutil.copy(colours[0].path, "a.png"))
    result = call("caption", "--model", trained_run, flag, photo, colours[1].path, status=2)
    assert "a.png is an image" in result.stderr
    assert photo.read_bytes() == colours[0].path.read_bytes()
