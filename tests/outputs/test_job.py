"""`mtsm caption` on a library of photos, with a stand-in for the model."""

import csv
import errno
import io
import os
import threading
import tracemalloc
from pathlib import Path

import pytest
from PIL import Image

import mtsm
from mtsm.outputs import merged_file
from mtsm.outputs.table import CaptionTable
from mtsm.outputs.writer import JobOptions, bare_caption
from tests.fake_runtime import Counting
from tests.helpers import call, encoded, write_files
from tests.outputs.conftest import PHOTO, page_captions

pytestmark = pytest.mark.usefixtures("library")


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
    monkeypatch.setattr(merged_file, "_SAVE_SECONDS", -1)
    monkeypatch.setattr(merged_file, "_WORK_A_SAVE", -1)
    left_by_a_kill = []

    def stop(number):
        if number == 5:
            left_by_a_kill.append(Path("out.csv").read_text("utf-8-sig"))
            raise KeyboardInterrupt

    monkeypatch.setattr(Counting, "before", stop)
    assert (
        "2 captioned" in call("caption", "in", "--csv", "out.csv", "--overwrite", status=1).stderr
    )
    assert captions() == {"a": "Café 3", "b": "Café 4", "c": "Café 2"}
    assert left_by_a_kill == [Path("out.csv").read_text("utf-8-sig")]


def correct(old, new, note=""):
    found = [row | {"notes": note} for row in rows()]
    with Path("out.csv").open("w", encoding="utf-8", newline="") as file:
        (writer := csv.DictWriter(file, list(found[0]))).writeheader()
        writer.writerows(row | {"caption": row["caption"].replace(old, new)} for row in found)


def test_a_correction_and_a_column_outlast_the_same_command_until_it_overwrites():
    call("caption", "in", "--csv", "out.csv")
    correct("Café 2", "Mine", "seen")
    assert "which is kept: 3" in call("caption", "in", "--csv", "out.csv").stderr
    assert captions() == {"a": "Café 1", "b": "Mine", "c": "Café 3"}
    Path("in/c.png").write_text("damaged")
    call("caption", "in/b.png", "in/c.png", "--csv", "out.csv", "--overwrite", status=1)
    assert captions() == {"a": "Café 1", "b": "Café 7", "c": "Café 3"}
    assert [row["notes"] for row in rows()] == ["seen"] * 3


@pytest.mark.parametrize("output", [("--csv", "out"), ("--html", "out")])
def test_a_file_keeps_its_mode_and_its_link_and_a_read_only_one_is_refused(output):
    call("caption", "in/a.png", *output)
    Path("out").rename("real").chmod(0o600)
    Path("out").symlink_to("real")
    call("caption", "in/b.png", *output)
    assert Path("out").is_symlink()
    assert Path("real").stat().st_mode & 0o777 == 0o600
    assert "Café 2" in Path("real").read_text("utf-8")
    Path("real").chmod(0o444)
    assert "is read-only" in call("caption", "in", *output, "--overwrite", status=2).stderr


@pytest.mark.parametrize("more", [(), ("--overwrite",)])
def test_what_is_written_while_a_job_runs_is_kept(more, monkeypatch):
    call("caption", "in/a.png", "--csv", "out.csv")

    def edit(number):
        if number == 3:
            correct("Café 1", "Mine")
            Path("in/c.txt").write_text("Mine too")

    monkeypatch.setattr(Counting, "before", edit)
    call("caption", "in", "--csv", "out.csv", "--sidecars", *more)
    assert captions() == {"a": "Mine", "b": "Café 3", "c": "Café 4"}
    assert Path("in/c.txt").read_text() == "Mine too"


def test_jobs_that_save_into_one_table_at_once_lose_no_row():
    def job(number):
        table = CaptionTable(Path("out.csv"), JobOptions())
        for image in range(10):
            table.add(f"{number}-{image}.png", bare_caption("A"))
            table.finish()

    threads = [threading.Thread(target=job, args=[number]) for number in range(4)]
    for step in threading.Thread.start, threading.Thread.join:
        list(map(step, threads))
    assert len(captions()) == 40


def test_an_unreadable_folder_is_named_and_keeps_its_rows(monkeypatch):
    write_files(Path("in"), {"more/d.png": PHOTO})
    call("caption", "in", "--csv", "out.csv")
    scan = os.scandir

    def refuse(path):  # Permissions do not stop root.
        if str(path).endswith("more"):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return scan(path)

    monkeypatch.setattr(os, "scandir", refuse)
    said = call("caption", "in", "--csv", "out.csv", "--overwrite", status=1).stderr
    assert "in/more cannot be read: Permission denied" in said
    assert captions()["d"] == "Café 4"


@pytest.mark.parametrize("second", [(), ("--check",)])
@pytest.mark.parametrize("first", [(), ("--check",)])
def test_a_page_gains_the_new_photo(first, second, monkeypatch, matcher):
    monkeypatch.setattr(matcher, "cosines", lambda images, _: [0.5] * len(images))
    call("caption", Path("in").absolute(), "absent.png", "--html", "a.html", *first, status=1)
    Path("in/d.png").write_bytes(PHOTO)
    Path("in/a.png").write_bytes(encoded(Image.new("RGB", (5, 5))))  # Another photo, at one path.
    call("caption", "in", "--html", "a.html", "--skip-existing", *second)
    assert page_captions("a.html") == {"a": "Café 4", "b": "Café 2", "c": "Café 3", "d": "Café 5"}
    page = Path("a.html").read_text("utf-8")
    assert page.count("data:image/jpeg") == 4
    assert "absent.png does not exist" in page
    assert str(Path.cwd()) not in page


def test_a_page_outside_the_home_folder_does_not_name_it(monkeypatch):
    monkeypatch.setenv("HOME", str(write_files(Path("alice").absolute(), {"x/a.png": PHOTO})))
    for count in 0, 1:
        assert (
            f"{count} skipped"
            in call("caption", "alice", "--html=a.html", "--skip-existing").stderr
        )
    assert "alice" not in Path("a.html").read_text("utf-8")


def test_one_outputs_caption_goes_to_the_others_and_an_empty_sidecar_is_none():
    write_files(Path("in"), {"a.txt": "Mine", "b.txt": b"\xef\xbb\xbf\r\n"})
    Path("out.csv").write_text("image,caption\nin/c.png,Also mine")
    call("caption", "in", "--csv=out.csv", "--sidecars", "--html=a.html", "--skip-existing")
    expected = {"a": "Mine", "b": "Café 1", "c": "Also mine"}
    assert captions() == page_captions("a.html") == expected
    assert {x.stem: x.read_text("utf-8").strip() for x in Path("in").glob("*.txt")} == expected


def test_a_table_names_images_from_its_own_folder_whatever_they_are_called(monkeypatch):
    names = ["0.png", os.fsdecode(b"\xe9.png"), os.fsdecode(b"\xe8.png"), "a\rb.png", " c.png"]
    for folder in "one", "two", "one":
        with monkeypatch.context() as patch:
            patch.chdir(write_files(Path(folder), dict.fromkeys(names, PHOTO)))
            call("caption", ".", "--csv", "../out.csv", "--skip-existing")
    assert len(rows()) == Counting.seen == 10
    expected = {Path(folder, name) for folder in ("one", "two") for name in names}
    assert {one.path for one in mtsm.load_dataset("out.csv")} == expected


def test_a_second_image_of_one_stem_does_not_hide_a_persons_sidecar():
    write_files(Path("in"), {"a.txt": "Mine", "a.heic": PHOTO})
    call("caption", "in", "--sidecars")
    assert {one.name: one.captions for one in mtsm.load_dataset("in")}["a.png"] == ("Mine",)


def test_thumbnails_deleted_photos_and_pipes_are_no_images():
    junk = "@eaDir/a.png/SYNOPHOTO_THUMB_M.jpg", "#recycle/a.png", "$RECYCLE.BIN/a.png", "MVI.THM"
    write_files(Path("in"), dict.fromkeys(junk, PHOTO))
    os.mkfifo("in/pipe.jpg")
    result = call("caption", "in")
    assert len(result.stdout.splitlines()) == 3
    assert "does not read: 1 special" in result.stderr


def test_a_caption_that_is_cut_off_is_marked_everywhere(monkeypatch):
    monkeypatch.setattr(Counting, "truncated", True)
    result = call("caption", "in/a.png", "--csv", "out.csv", "--html", "a.html")
    assert "in/a.png is cut off" in result.stderr
    assert rows()[0]["truncated"] == "true"
    assert '<b class="cut">Cut off</b>' in Path("a.html").read_text("utf-8")


def test_a_report_and_a_gallery_never_replace_each_other():
    call("report", "pretrained", "--out", "report.html")
    call("caption", "in", "--html", "a.html")
    assert "not mtsm's to" in call("caption", "in", "--html", "report.html", status=2).stderr
    assert "not mtsm's to" in call("report", "pretrained", "--out", "a.html", status=2).stderr


@pytest.mark.parametrize(
    ("separator", "encoding"), [(",", "utf-8"), (";", "cp1252"), ("\t", "utf-16")]
)
def test_a_table_that_a_spreadsheet_saved_is_continued(separator, encoding):
    mine = f'Un café très "chaud"{separator}\nà côté de la fenêtre'
    saved = [["Checked", "Caption", "image", "score"], ["=1+1", mine, "./in/a.png", "-1,5"]]
    saved += [["later", "", str(Path("in/b.png").absolute())], [], ["", "Gone", "old.png"]]
    csv.writer(buffer := io.StringIO(), delimiter=separator).writerows(saved)
    Path("out.csv").write_bytes(buffer.getvalue().encode(encoding))
    result = call("caption", "in", "--csv", "out.csv", "--skip-existing")
    assert "2 captioned, 1 skipped, 0 failed" in result.stderr
    found = [(row["Checked"], row["Caption"]) for row in rows(separator)]
    assert found == [("=1+1", mine), ("later", "Café 1"), ("", "Gone"), ("", "Café 2")]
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
    assert "already, which is kept: 1" in call("caption", "in", "--sidecars").stderr
    texts = sorted(path.name for path in Path("in").glob("*.txt"))
    assert texts == ["a.jpg.txt", "a.png.txt", "b.txt", "c.txt"]
    assert mtsm.load_dataset("in").captions == ["Café 1", "Café 2", "Mine", "Café 4"]
    Path("in/d.png").write_bytes(PHOTO)
    assert call("caption", "in", "--sidecars", "--skip-existing").stdout == "in/d.png\tCafé 5\n"


def test_files_in_other_formats_are_counted_by_suffix():
    write_files(
        Path("in"), dict.fromkeys(["1.MOV", "2.mov", "3.psd", "4.svg", "a.txt", "a.xmp"], "x")
    )
    for _ in range(2):
        result = call("caption", "in", "--csv", "in/out.csv")
        assert "does not read: 2 .mov, 1 .psd, 1 .svg." in result.stderr


def test_each_image_is_one_line_whatever_its_name():
    write_files(Path("odd"), dict.fromkeys(["a\tb.png", "c\nd\r.png", "e\u2028.png"], PHOTO))
    lines = [line.split("\t") for line in call("caption", "odd").stdout.splitlines()]
    assert [name for name, _ in lines] == [r"odd/a\tb.png", r"odd/c\nd\r.png", r"odd/e\u2028.png"]


def test_a_gallery_is_written_and_added_to_without_holding_its_pictures(library, monkeypatch):
    picture = "data:image/jpeg;base64," + "A" * 200_000
    monkeypatch.setattr("mtsm.outputs.caption_pages.thumbnail_url", lambda *_: picture)
    call("caption", "in", "--html", "page.html")
    tracemalloc.start()
    for folder in "first", "second":
        write_files(Path(folder), {f"{number}.png": PHOTO for number in range(50)})
        call("caption", folder, "--html", "page.html")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert Path("page.html").read_text().count(picture) == 103
    assert peak < Path("page.html").stat().st_size / 4
