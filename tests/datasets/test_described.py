"""A folder of described photos as a data set, whatever else lies in it."""

import json
from pathlib import Path

import pytest

import mtsm
from mtsm.errors import DatasetError
from mtsm.images.metadata.descriptions import EXIF, described
from tests.helpers import call, json_lines, write_files
from tests.outputs.photos import photo
from tests.outputs.second_reader import needs_tools

TEXTS = {
    "gate": "A red gate in the snow.",
    "hens": "Three hens cross a yard.",
    "pond": "Reeds grow around a pond.",
    "tram": "A tram waits at a stop.",
}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def photos(has_descriptions):
    for stem, text in TEXTS.items():
        photo(f"{stem}.jpg", described=text if has_descriptions else None)


def captions():
    return {Path(one.name).stem: one.captions[0] for one in mtsm.load_dataset(".")}


@pytest.mark.parametrize(
    "text",
    [
        *("KONICA MINOLTA DIGITAL CAMERA", "Minolta DSC", "SONY DSC", "DCF 1.0", "Digital image"),
        *("DSC00019", "IMG_1234.JPG", "P1010042", "DCIM\\100GOPRO", "<Samsung D70 / S730>"),
        *("Acme Zoomer 9", "ACME", "hdrpl", "cof", "oznor", "Exif_JPEG_420", "...", "SAMSUNG CSC"),
    ],
)
def test_a_cameras_text_is_no_description(text):
    tags = {EXIF: text, "IFD0:Make": "ACME", "IFD0:Model": "Zoomer 9"}
    assert described(text, tags, EXIF).text == ""


@pytest.mark.parametrize(
    ("text", "is_for_training"),
    [
        *((x, False) for x in ("Apple", "sky", "2019", "🐕", "MY TRIP", "Zeta Imager", "X100-3")),
        *((x, False) for x in ("bbq", "Olympus 2018", "Shot with DxO ONE", "Изображение 012")),
        *((x, True) for x in ("Polaroid photo 1978", "<Grandma at the lake>")),
        *((x, True) for x in ("My Sony digital camera", "Tom on the pier", "海辺の犬", "Дача")),
    ],
)
def test_any_other_text_is_kept_and_a_doubtful_one_is_not_trained_on(text, is_for_training):
    found = described(text, {EXIF: text}, EXIF)
    assert (found.text, found.is_protected, found.is_for_training) == (text, True, is_for_training)


@pytest.mark.parametrize(
    "text",
    [
        *("AppleMark", "LEAD Technologies Inc. V1.01", "Created with GIMP", "Lavc58.54.100"),
        *("Screenshot", "Adobe ImageReady", "Copyright 2009 Someone", "\x02\x02\x04Z\x03 a b"),
        *("filter: 0; fileterIntensity: 0.0; module: photo", "Processed with VSCO with a6 preset"),
    ],
)
def test_a_programs_comment_is_no_description(text):
    assert described(text, {}, "File:Comment").text == ""


@pytest.mark.parametrize(
    "text", ["Wedding on 12.06.2019 in Rome", "Paul McCartney", "Left: Ann, middle: Bo, right: Cy"]
)
def test_a_persons_comment_is_one(text):
    assert described(text, {}, "IFD0:XPComment").is_protected


@needs_tools
@pytest.mark.parametrize(
    "stray",
    [
        {"gate.txt": "Print this one again"},
        {"gate.json": {"description": "An export of one photo"}},
        {"export.json": [{"file": "gate.jpg", "description": "An export of one photo"}]},
        {"order.csv": "file,comment\ngate.jpg,Print it twice\nhens.jpg,Crop the left side"},
        {"albums.csv": "file,album\n" + "".join(f"{x}.jpg,Winter\n" for x in TEXTS)},
        {"stars.csv": "file,stars\n" + "".join(f"{x}.jpg,5\n" for x in TEXTS)},
        {"shop.csv": "image,text\n" + "".join(f"{x}.png,Not here at all\n" for x in range(9))},
        {"todo.csv": "file,note\n" + "".join(f"{x}.jpg,Crop the {x} a bit\n" for x in TEXTS)},
        {"out.txt": "".join(f"{x}.jpg\tA model saw a {x}\n" for x in TEXTS)},
        {"broken.json": '{"a": '},
    ],
    ids=lambda files: next(iter(files)),
)
def test_a_stray_file_does_not_take_the_descriptions_place(stray, caplog):
    photos(has_descriptions=True)
    write_files(Path(), stray)
    assert captions() == TEXTS
    assert next(iter(stray)) in caplog.text


@needs_tools
@pytest.mark.parametrize(("name", "count"), [("captions.csv", 1), ("mine.csv", 3)])
def test_a_table_that_is_meant_as_the_captions_comes_first(name, count):
    photos(has_descriptions=True)
    stems = list(TEXTS)[:count]
    Path(name).write_text("image,caption\n" + "".join(f"{x}.jpg,My own {x}\n" for x in stems))
    assert captions() == {stem: f"My own {stem}" for stem in stems}


def test_takeouts_names_are_followed_however_they_are_cut():
    long = "a" * 50
    names = {
        "gate.jpg": "gate.supplemental-metadata.json",
        "gate(1).jpg": "gate.jpg.supplemental-metadata(1).json",
        "hens.jpg": "hens.jpg.suppl.json",
        f"{long}.jpg": f"{long[:46]}.json",
        "pond.jpg": "pond.jpg.json",
    }
    for image, name in names.items():
        text = "SONY DSC" if image == "pond.jpg" else f"This is {photo(image).stem} today"
        Path(name).write_text(json.dumps({"description": text, "photoTakenTime": {}}))
    photo("pond.jpg")
    assert captions() == {x: f"This is {x} today" for x in ("gate", "gate(1)", "hens", long)}


@pytest.mark.parametrize("column", ["CaptionWriter", "caption_desk", "ProfileDescription"])
def test_a_column_about_the_captions_is_not_them(column):
    photos(has_descriptions=False)
    rows = [
        {"SourceFile": f"{x}.jpg", column: "The night desk", "Description": TEXTS[x]} for x in TEXTS
    ]
    write_files(Path(), {"tags.json": rows})
    assert captions() == TEXTS


def test_labels_are_not_taken_for_the_captions_that_another_table_has():
    photos(has_descriptions=False)
    views = "".join(f"{i},{stem}.jpg,Side view\n" for i, stem in enumerate(TEXTS))
    Path("views.csv").write_text(f"uid,filename,view\n{views}")
    assert set(captions().values()) == {"Side view"}
    Path("reports.csv").write_text("uid,findings\n0,A red gate in the snow.")
    with pytest.raises(DatasetError, match=r"views\.csv .* only labels .* reports\.csv, join"):
        captions()


def rouge(predictions, references, status=0):
    write_files(Path(), {"p.json": predictions, "r.json": references})
    result = call("score", "p.json", "r.json", "--json", status=status)
    return result.stderr if status else json_lines(result)[0]["ROUGE-L"]


def test_a_results_file_is_scored_by_its_predictions_and_not_its_references(monkeypatch):
    monkeypatch.setenv("PATH", "")
    references = [{"image": f"{stem}.jpg", "caption": text} for stem, text in TEXTS.items()]

    def beside(key, status=0):
        return rouge([x | {key: "purple clouds drift"} for x in references], references, status)

    for key in "prediction", "pred_caption", "generated_text", "hypothesis", "output":
        assert beside(key) == 0
    for value in ["purple clouds drift"], {"text": "purple clouds drift"}, None:
        rows = [x | {"caption": x["caption"].lower()[:-1], "prediction": value} for x in references]
        assert rouge(rows, references) == 0
    rows = [x | {"caption": x["caption"].lower()[:-1], "output": "purple"} for x in references]
    assert rouge(rows, references) == 0
    assert beside("gt_caption") == beside("prompt") == pytest.approx(100)
    assert "If 'blip' holds the predictions" in beside("blip", status=1)


def test_predictions_may_go_by_the_references_own_ids(monkeypatch):
    monkeypatch.setenv("PATH", "")
    predictions = [{"image_id": i, "caption": text} for i, text in enumerate(TEXTS.values())]
    for key in "img_id", "image_id", "id":
        rows = [{"image": f"{x}.jpg", key: i, "caption": TEXTS[x]} for i, x in enumerate(TEXTS)]
        assert rouge(predictions, rows) == pytest.approx(100)
    numbered = [row | {"image": f"{3 - row['id']}.jpg"} for row in rows]
    assert "could be 0.jpg by its name, or 3.jpg" in rouge(predictions, numbered, status=1)
