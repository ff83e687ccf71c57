"""The CSV file of `mtsm caption`."""

import csv
from pathlib import Path

import pytest

import mtsm
from mtsm.errors import ImageError
from mtsm.inference.caption import Candidate
from mtsm.outputs.merge import Overwrite
from mtsm.outputs.table import CaptionTable
from mtsm.outputs.writer import JobOptions
from tests.helpers import call, write_files


def read_csv(path):
    """Without the record of authorship."""
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file, quoting=csv.QUOTE_NONNUMERIC))
    author = rows[0].index("author")
    return [row[:author] + row[author + 1 :] for row in rows]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", "＝1"])
def test_what_a_spreadsheet_would_run_stays_text(text):
    table = CaptionTable(Path("c.csv"), JobOptions())
    table.add("=a.png", mtsm.Caption(text, -1.5, None, (Candidate(text, -1.5),)))
    table.add('é,"\n\udcff', ImageError(text))
    table.finish()
    assert read_csv("c.csv")[1:] == [
        ["'=a.png", f"'{text}", -1.5, ""],
        ['é,"%0A%FF', "", "", f"'{text}"],
    ]


def test_any_caption_reads_back_as_it_was_written():
    texts = ['["a","b"]', "#N/A", "NA", "'=1", "=1", "<p>A</p> &amp;", '{"text": "a"}', "007"]
    table = CaptionTable(Path("c.csv"), JobOptions())
    for index, text in enumerate(texts):
        table.add(f"{index}.png", mtsm.Caption(text, 0, None, (Candidate(text, 0),)))
    table.finish()
    assert mtsm.load_dataset("c.csv").captions == texts
    again = CaptionTable(Path("c.csv"), JobOptions())
    assert [next(again.read(f"{index}.png")).text for index in range(len(texts))] == texts


def test_fewer_candidates_replace_more_but_for_a_row_with_a_note():
    Path("c.csv").write_text("image,caption,note\na.png,One,\na.png,Two,\na.png,Three,keep")
    table = CaptionTable(Path("c.csv"), JobOptions(Overwrite.EVERYTHING))
    table.add("a.png", mtsm.Caption("New", -1, None, (Candidate("New", -1),)))
    table.finish()
    assert read_csv("c.csv")[1:] == [["a.png", "New", "", -1], ["a.png", "", "keep", ""]]


def test_caption_writes_what_it_prints_as_a_table(trained_run, colours):
    options = ["--model", trained_run, "-n", 2, "--csv", "c.csv"]
    printed = call("caption", colours[0].path, "none.jpg", *options, status=1).stdout.splitlines()
    header, *rows, bad = read_csv("c.csv")
    assert header == ["image", "caption", "score", "error"]
    lines = [f"{Path(name).resolve()}\t{text}\t{score:.3f}" for name, text, score, _ in rows]
    assert lines == printed
    assert bad == ["none.jpg", "", "", "none.jpg does not exist."]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--html", "a.png"], "not mtsm's to replace"),
        (["--csv", "a.png"], "cannot be added to"),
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
