import dataclasses
import json
import shutil

import pytest

import mtsm
from mtsm.metrics import java, maven, spice
from mtsm.metrics.metric import Corpus
from mtsm.metrics.scoring import usable_metrics
from tests.helpers import call, write_files

REFERENCES = {1: ["A brown dog.", "A dog on a bed."], 2: ["A cat on a mat."]}
CAPTIONS = {1: "A brown dog.", 2: ""}
# Of five Karpathy test images, from the run whose mean over all 5,000 is the published 22.0.
STORED = {391895: 16.67, 60623: 0.0, 483108: 27.27, 384213: 18.75, 386164: 17.65}


def test_it_runs_only_when_asked_for(monkeypatch, caplog):
    monkeypatch.setattr(maven, "fetch", lambda jars: pytest.fail("It fetched."))
    assert "SPICE" not in usable_metrics(use_java=True)
    assert not caplog.text
    with pytest.raises(mtsm.MtsmError, match="use_java"):
        mtsm.score(CAPTIONS, REFERENCES, use_java=False, spice=True)


@pytest.mark.parametrize(("version", "message"), [("1.8.0_392", "not Java 8"), ("11.0.2", "3.6.0")])
def test_what_it_lacks_stops_the_command(version, message, tmp_path, monkeypatch):
    files = {"java": f"#!/bin/sh\necho 'openjdk version \"{version}\"' >&2"}
    files["captions.json"] = json.dumps({1: "a dog"})
    files["references.json"] = json.dumps({"annotations": [{"image_id": 1, "caption": "a dog"}]})
    write_files(tmp_path, files)
    (tmp_path / "java").chmod(0o755)
    for name in "PATH", "HOME", "MTSM_CACHE", "MTSM_MAVEN_URL":  # A path is no address to fetch.
        monkeypatch.setenv(name, str(tmp_path))
    result = call(
        "score", tmp_path / "captions.json", tmp_path / "references.json", "--spice", status=1
    )
    assert message in result.stderr


def test_a_text_too_long_to_parse_is_refused_before_java_starts(monkeypatch):
    monkeypatch.setattr(java, "run", lambda *_: pytest.fail("Java started."))
    with pytest.raises(mtsm.MtsmError, match="120 words, and a text has 121"):
        spice.Spice().score(Corpus(["a dog"], [["dog " * 121]]))


@pytest.fixture
def jars():
    if not shutil.which("java"):
        pytest.skip("needs Java")
    try:
        spice.Spice().check()
    except mtsm.MtsmError as error:
        if "cannot be fetched" not in str(error):
            raise
        pytest.skip(str(error))


@pytest.mark.slow
@pytest.mark.soak
def test_it_gives_the_values_of_the_run_that_reproduced_the_published_score(jars, sample_data):
    folder = sample_data / "scoring"
    predictions = json.loads((folder / "karpathy_test_predictions.json").read_text())
    annotations = json.loads((folder / "karpathy_test_references.json").read_text())["annotations"]
    captions = {x["image_id"]: x["caption"] for x in predictions if x["image_id"] in STORED}
    references = {i: [x["caption"] for x in annotations if x["image_id"] == i] for i in STORED}
    per_image = mtsm.score(captions, references, spice=True).per_image
    assert {i: x["SPICE"] for i, x in per_image.items()} == pytest.approx(STORED, abs=0.01)


@pytest.mark.slow
def test_it_gives_the_f_scores_of_the_tuples_and_compares_them(jars):
    scores = mtsm.score(CAPTIONS, REFERENCES, spice=True)
    # The first references have: dog, bed, dog-brown and dog-on-bed. The second have no attribute.
    names = "SPICE", "SPICE-objects", "SPICE-attributes", "SPICE-relations"
    assert [scores.per_image[1][x] for x in names] == pytest.approx([200 / 3, 200 / 3, 100, 0])
    assert [scores.per_image[2][x] for x in names] == [0, 0, None, 0]
    assert [scores[x] for x in names] == pytest.approx([100 / 3, 100 / 3, 100, 0])
    perfect = {image: own | {"SPICE": 100.0} for image, own in scores.per_image.items()}
    gain = mtsm.compare(dataclasses.replace(scores, per_image=perfect), scores)["SPICE"]
    assert gain == pytest.approx((200 / 3, 100 / 3, 100))
    assert "SPICE" not in mtsm.compare(scores, mtsm.score(CAPTIONS, REFERENCES, use_java=False))
