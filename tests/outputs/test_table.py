"""The CSV file of `mtsm caption`."""

import csv
from pathlib import Path

import pytest

import mtsm
from mtsm.errors import ImageError
from mtsm.inference.caption import Candidate
from mtsm.outputs.table import CaptionTable
from mtsm.outputs.writer import JobOptions
from tests.helpers import call, write_files


def read_csv(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, quoting=csv.QUOTE_NONNUMERIC))


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", "＝1"])
def test_what_a_spreadsheet_would_run_stays_text(text):
    caption = mtsm.Caption(text, -1.5, None, (Candidate(text, -1.5),))
    table = CaptionTable(Path("c.csv"), JobOptions())
    table.add(text, caption)
    table.add('é,"\n\udcff', ImageError(text))
    table.finish(is_whole=True)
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


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--html", "a.png"], "not mtsm's to replace"),
        (["--csv", "captions.csv"], "not mtsm's to replace"),
        (["--csv", "captions.csv/out.csv"], "Cannot write"),
        (["--csv", "out", "--html", "out"], "two files"),
    ],
)
def test_a_users_file_is_not_replaced(options, message, trained_run, colours):
    files = {"a.png": colours[0].path.read_bytes(), "captions.csv": b"image,caption\na.png,Mine"}
    write_files(Path(), files)
    result = call("caption", "a.png", "--model", trained_run, *options, status=2)
    assert message in result.stderr
    assert not result.stdout
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == files
