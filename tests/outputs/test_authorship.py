"""Who wrote a text or a keyword, and so what may replace it, through every output."""

import json
import shutil
from pathlib import Path

import pytest

import mtsm
from mtsm.errors import DatasetError
from mtsm.images.loading import image_key
from tests.fake_runtime import Counting
from tests.helpers import call, write_files
from tests.outputs.conftest import page_captions
from tests.outputs.photos import edit_table, photo, raw_file, rows_of, table
from tests.outputs.second_reader import description, exiv2_tags, exiv2_write, keywords, needs_tools

pytestmark = [needs_tools, pytest.mark.usefixtures("library")]

A, B, C = (Path(f"in/{stem}.png") for stem in "abc")
TAKEOUT = {"title": "a.png", "description": "Café 1"}
LISTS = "Xmp.dc.subject", "Xmp.digiKam.TagsList", "Xmp.lr.hierarchicalSubject"


def trained_on(folder="in"):
    try:
        return {Path(one.name).stem: one.captions[0] for one in mtsm.load_dataset(folder)}
    except DatasetError:
        return {}


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "text",
    ["Собака на пляже".encode("cp1251"), "🐕🌊".encode(), b"\x81\x8d\x8f", b"qwerty", b"2019"],
)
def test_a_text_that_may_be_a_persons_is_never_overwritten(text):
    before = photo("d.jpg", described=text).read_bytes()
    call("caption", "d.jpg", "--embed", "--xmp")
    assert "1 kept" in call("apply", table([("d.jpg", "A wall.")]), "--embed").stderr
    assert Path("d.jpg").read_bytes() == before
    assert not Path("d.jpg.xmp").exists()


def test_an_edited_cell_is_a_persons_and_its_neighbours_stay_the_models():
    call("caption", "in", "--csv", "all.csv")
    edit_table("all.csv", a={"caption": "My own wall."})
    call("apply", "all.csv", "--embed")
    assert trained_on() == {"a": "My own wall."}
    assert exiv2_tags(B)["Xmp.mtsm.Authorship"].startswith("model=general&text=sha256-")
    said = call("apply", table([(A, "Another one."), (B, "A second wall.")]), "--embed").stderr
    assert "1 written, 1 kept" in said
    assert list(map(description, (A, B, C))) == ["My own wall.", "A second wall.", "Café 3"]


def test_a_typed_text_file_is_a_persons_and_the_models_is_not():
    call("caption", B, C, "--sidecars")
    write_files(Path("in"), {"a.txt": "My own wall.", "c.txt": "A corrected wall."})
    call("caption", "in", "--sidecars", "--embed", "--skip-existing")
    call("apply", table([(x, "Another one.") for x in (A, B, C)]), "--embed", "--sidecars")
    expected = ["My own wall.", "Another one.", "A corrected wall."]
    assert list(map(description, (A, B, C))) == expected
    assert [x.with_suffix(".txt").read_text().strip() for x in (A, B, C)] == expected


@pytest.mark.parametrize("first", ["--embed", "--xmp"])
@pytest.mark.parametrize("second", ["--embed", "--xmp"])
def test_copying_the_models_text_does_not_review_it(first, second):
    call("caption", "in", first)
    call("apply", table([(A, "Café 1"), (B, " Café  2\n")], ("image", "caption")), second)
    assert trained_on() == {}
    rows = [(A, "Café 1", "right"), (B, "Café 2", "no"), (C, "Café 3", "")]
    call("apply", table(rows, ("image", "caption", "reviewed")), second)
    assert trained_on() == {"a": "Café 1"}


@pytest.mark.parametrize("output", ["--html=a.html", "--csv=a.csv"])
def test_a_page_and_a_table_pass_on_who_wrote_a_text(output):
    A.with_suffix(".txt").write_text("My own wall.")
    call("caption", "in", "--sidecars", output, "--skip-existing")
    for path in Path("in").glob("*.txt"):
        path.unlink()
    call("caption", "in", "--embed", output, "--skip-existing")
    assert (trained_on(), description(B)) == ({"a": "My own wall."}, "Café 1")


def test_an_approval_does_not_pass_to_a_new_caption():
    call("caption", "in", "--csv", "all.csv")
    edit_table("all.csv", a={"reviewed": "yes"}, b={"reviewed": "yes", "caption": ""})
    call("caption", "in", "--csv", "all.csv", "--skip-existing")
    call("apply", "all.csv", "--embed")
    assert (trained_on(), description(B)) == ({"a": "Café 1"}, "Café 4")


def test_a_jobs_table_is_training_data_only_if_it_is_named(caplog):
    call("caption", "in", "--csv", "in/out.csv")
    with pytest.raises(DatasetError, match=r"Nobody has reviewed .*out\.csv.* name the file"):
        mtsm.load_dataset("in")
    edit_table("in/out.csv", b={"caption": "My own wall."})
    assert trained_on() == {"b": "My own wall."}
    assert trained_on("in/out.csv") == {"a": "Café 1", "b": "My own wall.", "c": "Café 3"}
    assert "a model wrote and nobody reviewed: 2." in caplog.text


def test_mtsms_keywords_can_be_replaced_and_a_persons_cannot():
    exiv2_write(A, "set Xmp.dc.subject Rex", "set Xmp.dc.subject Cup")
    call("caption", A, "--embed", "--keywords")
    call("caption", A, "--embed", "--keywords")
    assert keywords(A) == ["Rex", "Cup", "thing 1"]
    call("caption", A, "--embed", "--keywords", "--overwrite")
    assert [keywords(A, name) for name in LISTS] == [["Rex", "Cup", "thing 3"]] * 3
    call("apply", table([(A, "", "mug")]), "--embed")
    call("caption", A, "--embed", "--keywords")
    assert (keywords(A), description(A)) == (["Rex", "Cup", "mug"], "Café 3")


@pytest.mark.parametrize("edited_list", LISTS)
def test_a_keyword_that_a_person_removed_in_any_app_never_comes_back(edited_list):
    call("caption", A, "--embed", "--keywords", "--csv", "all.csv")
    exiv2_write(A, f"del {edited_list}")
    exiv2_write(A, f"set {edited_list} XmpBag thing 1")
    call("apply", "all.csv", "--embed")
    call("caption", A, "--embed", "--xmp", "--keywords", "--overwrite")
    assert keywords(A, edited_list) == keywords(Path(f"{A}.xmp"), edited_list) == ["thing 2"]


def test_a_keyword_that_a_person_types_again_stays():
    call("caption", A, "--embed", "--keywords")
    exiv2_write(A, *(f"del {name}" for name in LISTS))
    call("apply", table([(A, "", "Oslo")]), "--embed")
    assert b"cup" not in A.read_bytes()
    exiv2_write(A, "set Xmp.dc.subject cup")
    call("apply", table([(A, "", "Rome")]), "--embed")
    assert keywords(A) == ["Oslo", "cup", "Rome"]


def test_xmp_in_a_code_page_is_read_and_kept():
    call("apply", table([(photo("d.jpg"), "XXXXXXXXXXXXXXX", "YYYYY")]), "--embed")
    data = Path("d.jpg").read_bytes()
    Path("d.jpg").write_bytes(data.replace(b"X" * 15, "Собака на пляже".encode("cp1251")))
    Path("e.jpg").write_bytes(data.replace(b"Y" * 5, "Grüße".encode("cp1252")))
    call("caption", "d.jpg", "e.jpg", "--embed", "--keywords")
    assert "Собака на пляже".encode("cp1251") in Path("d.jpg").read_bytes()
    assert keywords(Path("e.jpg")) == ["Grüße", "cup", "thing 2"]


def test_a_doubtful_text_stays_so_in_a_new_sidecar():
    call("caption", photo("in/d.jpg", described="Back Camera"), "--xmp", "--keywords")
    assert (description(Path("in/d.jpg.xmp")), trained_on()) == ("Back Camera", {})


@pytest.mark.parametrize("stray", [{"a.txt": "Print it twice"}, {"a.png.json": TAKEOUT}])
def test_a_stray_file_among_drafts_is_no_data_set(stray):
    call("caption", "in", "--embed")
    write_files(Path("in"), stray)
    assert trained_on() == {}


def test_cells_that_look_like_mtsms_are_the_users_in_a_table_of_their_own():
    mine = {"reviewed": "ask first", "score": "-2", "match": "0,5", "review": "TRUE"}
    table([(A, "", *mine.values())], ("image", "caption", *mine))
    for _ in range(2):
        call("caption", A, "--csv", "table.csv", "--overwrite")
    assert mine.items() <= rows_of("table.csv")[0].items()


def test_a_raw_file_gets_no_draft_if_its_jpeg_has_a_persons_text():
    raw_file("d.dng")
    call("caption", photo("d.jpg", described="My own red wall."), "--xmp")
    assert not list(Path().glob("*.xmp"))


def test_keywords_that_are_edited_in_a_table_are_edited_in_the_photo():
    call("caption", A, B, "--embed", "--keywords", "--csv", "all.csv")
    edit_table("all.csv", a={"keywords": 'thing 1; "Rome, Italy"'}, b={"keywords": ""})
    call("apply", "all.csv", "--embed")
    assert (exiv2_tags(A)["Xmp.dc.subject"], keywords(B)) == ("thing 1, Rome, Italy", [])
    call("caption", A, "--keywords", "--csv", "all.csv", "--overwrite")
    assert rows_of("all.csv")[0]["keywords"] == '"Rome, Italy", thing 3'


def test_a_photo_with_a_description_gains_keywords_once():
    exiv2_write(A, "set Xmp.dc.description My own wall.")
    table([(B, "Also my wall.")], ("image", "caption"))
    command = "caption", A, B, "--embed", "--csv", "table.csv", "--keywords", "--skip-existing"
    call(*command)
    assert [(description(x), keywords(x)) for x in (A, B)] == [
        ("My own wall.", ["cup", "thing 1"]),
        ("Also my wall.", ["cup", "thing 2"]),
    ]
    assert [(row["caption"], row["keywords"]) for row in rows_of("table.csv")] == [
        ("Also my wall.", "cup, thing 2"),
        ("My own wall.", "cup, thing 1"),
    ]
    before = contents()
    assert "2 skipped" in call(*command).stderr
    assert contents() == before


def test_apply_writes_to_every_output_that_it_is_given():
    rows = [(A, "A wall.", ""), (B, "", "brick")]
    assert "2 written" in call("apply", table(rows), "--embed", "--xmp", "--sidecars").stderr
    assert description(A) == description(Path(f"{A}.xmp")) == "A wall."
    assert keywords(B) == keywords(Path(f"{B}.xmp")) == ["brick"]
    assert [path.name for path in Path("in").glob("*.txt")] == ["a.txt"]


def test_a_users_own_columns_stay_whatever_they_are_called(monkeypatch, matcher):
    monkeypatch.setattr(matcher, "cosines", lambda images, _: [0.5] * len(images))
    mine = {"review": "TRUE", "score": "4", "author": "A. Photographer", "error": "typo"}
    mine |= {"total": "=1+1", "phone": "+44 20", "@note": "- a list"}
    table([(A, "", *mine.values()), (B, "Old.", *mine.values())], ("image", "caption", *mine))
    for _ in range(2):
        call("caption", "in", "--csv", "table.csv", "--check", "--overwrite")
    first, second, third = rows_of("table.csv")
    assert mine.items() <= first.items() & second.items()
    assert not any(third[name] for name in mine)
    assert (first["mtsm score"], first["mtsm review"]) == ("-1.5", "false")
    call("apply", "table.csv", "--embed")
    assert (description(A), trained_on()) == ("Café 4", {})


@pytest.mark.parametrize("more", [(), ("--overwrite",)])
@pytest.mark.parametrize(("output", "name"), [("--embed", "b.png"), ("--xmp", "b.png.xmp")])
def test_what_another_program_saves_during_a_job_stays(output, name, more, monkeypatch):
    def save(number):
        if number == 2:
            exiv2_write(Path("in", name), "set Xmp.dc.description Mine", "set Xmp.xmp.Rating 5")

    monkeypatch.setattr(Counting, "before", save)
    call("caption", "in", output, "--keywords", *more)
    path = Path("in", name)
    assert (description(path), exiv2_tags(path)["Xmp.xmp.Rating"]) == ("Mine", "5")
    assert keywords(path) == ["cup", "thing 2"]


def test_what_is_saved_between_reading_and_writing_stays(monkeypatch):
    from mtsm.outputs import metadata

    replace, saves = metadata.replace_file, ["set Xmp.dc.description Mine"]

    def after_a_save(*arguments, **options):
        while saves:
            exiv2_write(A, saves.pop())
        replace(*arguments, **options)

    monkeypatch.setattr(metadata, "replace_file", after_a_save)
    call("caption", A, "--embed", "--keywords")
    assert (description(A), keywords(A)) == ("Mine", ["cup", "thing 1"])


def test_a_raw_file_shares_a_caption_only_with_its_own_shot():
    monday, friday = "2024:01:01 10:00:00", "2024:01:05 10:00:00"
    Path("raw").mkdir()
    for stem, taken in ("other", friday), ("same", monday):
        raw_file(f"raw/{stem}.dng", monday)
        photo(f"raw/{stem}.jpg", taken=taken)
    photo("raw/same.png", 1)
    call("caption", "raw", "--embed", "--skip-existing")
    names = "other.xmp", "other.jpg", "same.xmp", "same.jpg", "same.png"
    texts = [description(Path("raw", name)) for name in names]
    assert texts == ["Café 1", "Café 2", "Café 3", "Café 3", "Café 4"]


@pytest.mark.parametrize("suffix", [".txt", ".xmp"])
def test_two_pictures_with_one_stem_do_not_share_a_sidecar(suffix, caplog):
    Path("two").mkdir()
    for name, seed in ("d.png", 0), ("d.jpg", 1), ("e.png", 2), ("e.tif", 2):
        photo(f"two/{name}", seed)
    for path in Path("two/d" + suffix), Path("two/e" + suffix):
        if suffix == ".txt":
            path.write_text("My own wall.")
        else:
            exiv2_write(path, "set Xmp.dc.description My own wall.")
    assert [one.name for one in mtsm.load_dataset("two")] == ["e.png", "e.tif"]
    assert f"d{suffix} could describe d.jpg or d.png" in caplog.text
    output = "--sidecars" if suffix == ".txt" else "--xmp"
    assert "2 captioned, 2 skipped" in call("caption", "two", output, "--skip-existing").stderr
    assert len(list(Path("two").glob(f"d*{suffix}"))) == 3


def test_a_page_knows_its_photo_after_a_caption_is_embedded(monkeypatch, matcher):
    monkeypatch.setattr(matcher, "cosines", lambda images, _: [0.5] * len(images))
    call("caption", A, "--html", "a.html", "--check")
    edits_are_under = image_key(A)
    call("apply", table([(A, "My own wall.")]), "--embed")
    call("caption", A, B, "--html", "a.html", "--check", "--embed", "--skip-existing")
    assert page_captions("a.html") == {"a": "My own wall.", "b": "Café 2"}
    assert edits_are_under != image_key(A)
    assert edits_are_under in Path("a.html").read_text()


@pytest.fixture
def format_1(monkeypatch):
    """Photos, a table and a gallery that the first release with `--embed` wrote."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[1] / "stored/library_1", "copy"))


def test_format_1s_photos_keep_their_authors_and_their_keys(format_1):
    keys = json.loads(Path("expected.json").read_text())["keys"]
    assert {name: image_key(Path("photos", name)) for name in keys} == keys
    assert trained_on("photos") == {"reviewed": "A green wall."}
    rows = [(f"photos/{name}", "Another one.") for name in keys]
    assert "3 written, 1 kept" in call("apply", table(rows), "--embed").stderr
    tags = exiv2_tags(Path("photos/draft.jpg"))
    assert [name for name in tags if "mtsm" in name] == ["Xmp.mtsm.Authorship"]
    call("caption", "photos/draft.jpg", "--embed", "--keywords", "--overwrite")
    assert keywords(Path("photos/draft.jpg")) == ["wall", "paint", "cup", "thing 1"]


@pytest.mark.parametrize("is_continued", [False, True])
def test_format_1s_table_loses_no_edit_and_reviews_nothing(format_1, is_continued):
    if is_continued:
        call("caption", photo("new.jpg"), "--csv", "captions.csv")
    edit_table("captions.csv", draft={"caption": "My own wall."})
    call("apply", "captions.csv", "--embed")
    assert trained_on("photos") == {"draft": "My own wall.", "reviewed": "A green wall."}
    assert description(Path("photos/bare.jpg")) == "Café 4"
    assert "1 kept" in call("apply", table([("photos/bare.jpg", "Another.")]), "--embed").stderr
    assert len(mtsm.load_dataset("captions.csv").captions) == 4 + is_continued


def test_format_1s_draft_is_still_one_once_it_has_keywords(format_1):
    call("caption", "photos", "--embed", "--xmp", "--keywords", "--skip-existing")
    assert trained_on("photos") == {"reviewed": "A green wall."}
    assert description(Path("photos/draft.jpg.xmp")) == "Café 1"
    assert "Xmp.tiff.Model" not in exiv2_tags(Path("photos/draft.jpg.xmp"))


def test_format_1s_gallery_holds_the_models_text(format_1):
    call("caption", "photos/bare.jpg", "--html", "gallery.html", "--xmp", "--skip-existing")
    assert description(Path("photos/bare.jpg.xmp")) == "Café 4"
    assert "bare" not in trained_on("photos")


def test_format_2_keeps_its_authors_and_its_removed_keywords(monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[1] / "stored/library_2", "copy"))
    assert trained_on("photos") == trained_on(".") == {"edited": "A green wall."}
    Counting.seen = 6
    call("caption", "photos", "--embed", "--xmp", "--csv=captions.csv", "--keywords", "--overwrite")
    expected = [["cup", "thing 7"], ["Rex", "thing 8"], ["cup", "thing 9"]]
    assert [row["keywords"].split(", ") for row in rows_of("captions.csv")] == expected
    names = "draft.jpg", "edited.png", "sidecar.jpg.xmp"
    assert [keywords(Path("photos", name)) for name in names] == expected
