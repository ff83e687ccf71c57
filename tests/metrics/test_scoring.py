import json
import shutil

import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

import mtsm
from mtsm.datasets.formats.results import read_reference_records, read_results
from mtsm.errors import DatasetError
from mtsm.metrics import java, tokenizer

needs_java = pytest.mark.skipif(not shutil.which("java"), reason="needs Java")

CAPTIONS = {7: "A man's dog runs on the grass.", "b": "two cats sleep on a red sofa", 9: ""}
REFERENCES = {
    7: ["The man's dog is running on the grass!", "A dog (brown) runs on a lawn"],
    "b": ["Two cats sleep on a couch.", "A red sofa, with two black-and-white cats"],
    9: ["A train at 10:30"],
    "not predicted": ["a dog runs on the grass"],
}
AWKWARD = [
    "A man's T-shirt isn't red; it's \"blue\"... and/or green?",
    "Two dogs (one brown) cannot swim -- they're 3.5 feet tall & cost $1,000.",
    "The kids' toys at 10:30, five o'clock, 50% off: a café!",
]


def close(scores, expected):
    return {name: scores[name] for name in expected} == pytest.approx(expected)


@pytest.mark.slow
@needs_java
def test_scores_are_pycocoevalcaps_own():
    truths, captions = (
        PTBTokenizer().tokenize({key: [{"caption": c} for c in texts(key)] for key in CAPTIONS})
        for texts in (REFERENCES.get, lambda key: [CAPTIONS[key]])
    )
    scorers = {"METEOR": Meteor(), "ROUGE-L": Rouge(), "CIDEr": Cider()}
    expected = {name: scorer.compute_score(truths, captions) for name, scorer in scorers.items()}
    bleu = zip(*Bleu(4).compute_score(truths, captions), strict=True)
    expected |= {f"BLEU-{order}": result for order, result in enumerate(bleu, 1)}

    scores = mtsm.score(CAPTIONS, REFERENCES)
    assert close(scores, {name: 100 * overall for name, (overall, _) in expected.items()})
    assert close(
        scores.per_image["b"], {name: 100 * each[1] for name, (_, each) in expected.items()}
    )


@needs_java
def test_a_line_break_does_not_move_later_captions():
    captions = [f"one{separator}two" for separator in "\r\n\x0b\x0c\x85\u2028\u2029"]
    assert java.tokenize(["", *captions, "...", "Last."]) == ["", *["one two"] * 7, "", "last"]


@needs_java
def test_the_own_tokeniser_follows_cocos():
    assert list(map(tokenizer.tokenize, AWKWARD)) == java.tokenize(AWKWARD)


def test_the_own_tokeniser_keeps_combining_marks_in_their_words():
    assert tokenizer.tokenize("एक कुत्ता, cafe\u0301.") == "एक कुत्ता cafe\u0301"


@pytest.mark.parametrize(
    ("script", "reason"), [(None, "not on the PATH"), ("echo no heap >&2; exit 1", "no heap")]
)
def test_without_a_working_java_meteor_is_null(script, reason, tmp_path, monkeypatch, caplog):
    if script:
        (tmp_path / "java").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "java").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    scores = mtsm.score({1: "A dog runs.", 2: "a cat"}, {1: ["a DOG runs"], 2: ["A cat!"]})
    assert (scores["METEOR"], scores["SPICE"]) == (None, None)
    assert close(scores, {"BLEU-1": 100, "ROUGE-L": 100})
    assert reason in caplog.text
    assert "own tokeniser" in caplog.text
    with pytest.raises(mtsm.MtsmError, match=reason):
        java.meteor(["a"], [["a"]])


@pytest.mark.parametrize(
    ("captions", "message"),
    [({}, "no captions"), ({"x": "a"}, "no references, such as 'x'"), ({1: "a"}, "no words")],
)
def test_what_cannot_be_scored_is_an_error(captions, message):
    with pytest.raises(DatasetError, match=message):
        mtsm.score(captions, {1: ["..."]}, use_java=False)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"annotations": []}, "predictions come first"),
        ([{"image_id": 1, "caption": "a"}, {"image_id": "1", "caption": "b"}], "two captions"),
        ([{"image_id": 1}], "entry 0 has no 'caption'"),
    ],
)
def test_a_bad_results_file_is_named(document, message, tmp_path):
    (tmp_path / "results.json").write_text(json.dumps(document))
    with pytest.raises(DatasetError, match=message):
        read_results(tmp_path / "results.json")


TRUTHS = {391895: ["a dog runs"], 7: ["two cats sleep"], 8: ["not predicted"]}
NAMES = {391895: "val2014/COCO_val2014_000000391895.jpg", 7: "pets/Cats.JPG"}


@pytest.mark.parametrize(
    "ids",
    [
        ("391895", "007"),
        ("COCO_val2014_000000391895.jpg", "cats.jpg"),
        ("/data/val2014/COCO_val2014_000000391895.jpg", "C:\\pets\\Cats.JPG"),
        ("000000391895.jpg", "Cats"),
        ("photos/COCO_val2014_000000391895.jpg", 7),
    ],
)
def test_a_prediction_names_its_image_in_any_usual_way(ids):
    captions = dict(zip(ids, ["a dog runs", "two cats sleep"], strict=True))
    scores = mtsm.score(captions, TRUTHS, names=NAMES, use_java=False)
    assert [scores.per_image[key]["ROUGE-L"] for key in ids] == pytest.approx([100, 100])


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        (["1.jpg"], "could be for 'a/1.jpg' or 'b/1.jpg'"),
        (["b/2.jpg"], "no references"),
        (["a/2.jpg", 2], "two captions for one image"),
    ],
)
def test_an_id_is_never_guessed(ids, message):
    references = {name: ["a dog"] for name in ("a/1.jpg", "b/1.jpg", "a/2.jpg")}
    with pytest.raises(DatasetError, match=message):
        mtsm.score(dict.fromkeys(ids, "a dog"), references, use_java=False)


@pytest.mark.parametrize(
    "text",
    [
        '[{"image_id": 7.0, "caption": "a"}, {"image_id": "b.jpg", "caption": null}]',
        '{"image": "7", "caption": "a", "score": -1}\n{"image": "b.jpg", "caption": ""}\n',
        '{"7": "a", "b.jpg": ""}',
    ],
)
def test_the_forms_of_a_results_file(text, tmp_path):
    (tmp_path / "results.json").write_text(text)
    assert read_results(tmp_path / "results.json") == {"7": "a", "b.jpg": ""}


def test_a_file_name_is_not_another_files_id():
    with pytest.raises(DatasetError, match="no references"):
        mtsm.score({"7.jpg": "a"}, TRUTHS, names=NAMES, use_java=False)


def test_one_reference_may_be_plain_text():
    assert mtsm.score({1: "a dog"}, {1: "a dog"}, use_java=False)["ROUGE-L"] == pytest.approx(100)


def test_empty_captions_score_zero():
    scores = mtsm.score({7: "", 8: " . "}, TRUTHS, use_java=False)
    assert close(scores, {"BLEU-1": 0, "ROUGE-L": 0, "CIDEr": 0})


def test_characters_are_compared_where_words_have_no_spaces():
    pair = {1: "一只狗在跑"}, {1: ["一只猫在跑。"]}
    assert mtsm.score(*pair, use_java=False)["ROUGE-L"] == pytest.approx(80)
    pair = {1: "a dogs"}, {1: ["a hogs"]}
    assert mtsm.score(*pair, characters=True, use_java=False)["ROUGE-L"] == pytest.approx(80)


@needs_java
@pytest.mark.slow
def test_java_runs_from_a_path_with_spaces_in_a_german_locale_and_writes_nothing_there(
    tmp_path, monkeypatch
):
    package = shutil.copytree(java.PACKAGE, tmp_path / "my programs" / "pycocoevalcap")
    monkeypatch.setattr(java, "PACKAGE", package)
    monkeypatch.chdir(package)
    german = "-Duser.language=de -Duser.country=DE -Duser.language.format=de"
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", german)
    before = {path: path.stat().st_mtime_ns for path in package.rglob("*")}
    scores = mtsm.score({7: "two cats\rsleep", 391895: "", 8: "||| \ud800"}, TRUTHS)
    assert [own["METEOR"] for own in scores.per_image.values()] == pytest.approx([100, 0, 0])
    assert {path: path.stat().st_mtime_ns for path in package.rglob("*")} == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("use_java", "error"),
    [pytest.param(True, 0.05, marks=[needs_java, pytest.mark.soak]), (False, 0.15)],
)
def test_a_published_models_scores(sample_data, use_java, error):
    captions = read_results(sample_data / "scoring" / "karpathy_test_predictions.json")
    records = read_reference_records(sample_data / "scoring" / "karpathy_test_references.json")
    references = {image_id: record.captions for image_id, record in records.items()}
    published = {"BLEU-1": 80.6, "BLEU-4": 39.8, "ROUGE-L": 58.4, "CIDEr": 131.1}
    published["METEOR"] = 28.8 if use_java else None
    scores = mtsm.score(captions, references, use_java=use_java)
    assert {name: scores[name] for name in published} == pytest.approx(published, abs=error)


def test_a_verbatim_reference_is_not_cleaned():
    captions, references = {1: "a dog"}, {1: ["<p>a dog</p>"]}
    assert mtsm.score(captions, references, use_java=False)["ROUGE-L"] == pytest.approx(100)
    assert mtsm.score(captions, references, use_java=False, verbatim=references[1])["ROUGE-L"] < 99
