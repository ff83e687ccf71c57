"""`mtsm caption` on a library of photos, with a stand-in for the model."""

import csv
import io
from pathlib import Path

import pytest
from PIL import Image

import mtsm
from mtsm.outputs import table
from tests.fake_runtime import Counting
from tests.helpers import call, encoded, write_files

PHOTO = encoded(Image.new("RGB", (4, 4)))


@pytest.fixture(autouse=True)
def library(in_empty_folder, monkeypatch):
    captioner = mtsm.ImageCaptioner.on(Counting(None))
    monkeypatch.setattr("mtsm.runs.loading.load_on_demand", lambda *_: captioner)
    monkeypatch.setattr(Counting, "seen", 0)
    write_files(Path("in"), dict.fromkeys(["a.png", "b.png", "c.png"], PHOTO))


def rows(separator=","):
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, delimiter=separator))


def captions(separator=","):
    return {Path(row["image"]).stem: row["caption"] for row in rows(separator)}


@pytest.mark.parametrize("path", ["mistyped", "empty"])
def test_a_job_that_captions_nothing_leaves_the_files_untouched(path):
    outputs = "--csv", "out.csv", "--html", "out.html"
    call("caption", "in", *outputs)
    before = {file: file.read_bytes() for file in Path().glob("out.*")}
    Path("empty").mkdir()
    call("caption", path, *outputs, status=1)
    assert {file: file.read_bytes() for file in Path().glob("out.*")} == before


def test_an_interrupted_or_killed_job_keeps_its_rows_and_the_earlier_ones(monkeypatch):
    call("caption", "in/b.png", "in/c.png", "--csv", "out.csv")
    monkeypatch.setattr(table, "_SAVE_SECONDS", -1)
    left_by_a_kill = []

    def stop(number):
        if number == 5:
            left_by_a_kill.append(Path("out.csv").read_text("utf-8-sig"))
            raise KeyboardInterrupt

    monkeypatch.setattr(Counting, "before", stop)
    assert "2 captioned" in call("caption", "in", "--csv", "out.csv", status=1).stderr
    assert captions() == {"a": "Café 3", "b": "Café 4", "c": "Café 2"}
    assert left_by_a_kill == [Path("out.csv").read_text("utf-8-sig")]


def test_only_a_job_without_a_failure_drops_earlier_rows():
    call("caption", "in", "--csv", "out.csv")
    Path("in/b.png").write_text("damaged")
    call("caption", "in/a.png", "in/b.png", "--csv", "out.csv", status=1)
    assert captions() == {"a": "Café 4", "b": "Café 2", "c": "Café 3"}
    call("caption", "in/a.png", "--csv", "out.csv")
    assert captions() == {"a": "Café 5"}


@pytest.mark.parametrize(
    ("separator", "encoding"), [(",", "utf-8"), (";", "cp1252"), ("\t", "utf-16")]
)
def test_a_table_that_a_spreadsheet_saved_is_continued(separator, encoding):
    mine = f'Un café très "chaud"{separator}\nà côté de la fenêtre'
    saved = [["Checked", "Caption", "image", "score"], ["=1+1", mine, "./in/a.png", "-1,5"]]
    saved += [["later", "", str(Path("in/b.png").absolute())], [], ["", "Gone", "old.png"]]
    csv.writer(buffer := io.StringIO(), delimiter=separator).writerows(saved)
    Path("out.csv").write_bytes(buffer.getvalue().encode(encoding))
    assert "--skip-existing" in call("caption", "in", "--csv", "out.csv", status=2).stderr
    result = call("caption", "in", "--csv", "out.csv", "--skip-existing")
    assert "2 captioned, 1 skipped, 0 failed" in result.stderr
    found = [(row["Checked"], row["Caption"]) for row in rows(separator)]
    assert found == [("'=1+1", mine), ("later", "Café 1"), ("", "Gone"), ("", "Café 2")]
    before = Path("out.csv").read_bytes()
    assert "3 skipped" in call("caption", "in", "--csv", "out.csv", "--skip-existing").stderr
    assert Path("out.csv").read_bytes() == before


def test_another_kind_of_file_is_not_continued():
    Path("out.csv").write_text("sku,price\n1,2")
    result = call("caption", "in", "--csv", "out.csv", "--skip-existing", status=2)
    assert "`image` and `caption`" in result.stderr


def test_a_name_that_needed_a_guard_is_recognised():
    Path("=a.png").write_bytes(PHOTO)
    for count in 0, 1:
        result = call("caption", "=a.png", "in/a.png", "--csv", "out.csv", "--skip-existing")
        assert f"{2 * count} skipped" in result.stderr


def test_sidecars_are_never_replaced_and_read_back_as_a_data_set():
    write_files(Path("in"), {"a.jpg": PHOTO, "b.txt": "Mine"})
    assert "already, and stay: 1" in call("caption", "in", "--sidecars").stderr
    texts = sorted(path.name for path in Path("in").glob("*.txt"))
    assert texts == ["a.jpg.txt", "a.png.txt", "b.txt", "c.txt"]
    assert mtsm.load_dataset("in").captions == ["Café 1", "Café 2", "Mine", "Café 4"]
    Path("in/d.png").write_bytes(PHOTO)
    assert call("caption", "in", "--sidecars", "--skip-existing").stdout == "in/d.png\tCafé 5\n"


def test_files_in_other_formats_are_counted_by_suffix():
    write_files(Path("in"), dict.fromkeys(["1.CR2", "2.cr2", "3.jxl", "4.svg", "a.txt"], "x"))
    for _ in range(2):
        result = call("caption", "in", "--csv", "in/out.csv")
        assert "does not read: 2 .cr2, 1 .jxl, 1 .svg." in result.stderr


def test_each_image_is_one_line_whatever_its_name():
    write_files(Path("odd"), dict.fromkeys(["a\tb.png", "c\nd\r.png", "e\u2028.png"], PHOTO))
    lines = [line.split("\t") for line in call("caption", "odd").stdout.splitlines()]
    assert [name for name, _ in lines] == [r"odd/a\tb.png", r"odd/c\nd\r.png", r"odd/e\u2028.png"]
