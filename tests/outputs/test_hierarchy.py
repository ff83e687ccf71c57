"""Keywords stand under their broader terms in the lists that digiKam and Lightroom read."""

import dataclasses
from pathlib import Path

import pytest

from tests.helpers import call
from tests.outputs.conftest import Tagging
from tests.outputs.photos import edit_table
from tests.outputs.second_reader import exiv2_write, keywords, needs_tools

pytestmark = needs_tools

SIDECAR = Path("in/a.png.xmp")
DIGIKAM, LIGHTROOM = "Xmp.digiKam.TagsList", "Xmp.lr.hierarchicalSubject"


@pytest.fixture
def tag(library, monkeypatch):
    captions = Tagging.caption_each

    def tag(words, *options):
        def tagged(*args, **kwargs):
            return (dataclasses.replace(x, keywords=words) for x in captions(*args, **kwargs))

        monkeypatch.setattr(Tagging, "caption_each", tagged)
        call("caption", "in/a.png", "--keywords", "--xmp", *options)

    return tag


def test_a_persons_paths_stay_while_the_models_are_written_and_replaced(tag):
    exiv2_write(SIDECAR, f"set {DIGIKAM} XmpSeq Pets/dog/Rex", "set Xmp.dc.subject XmpBag Rex")
    tag(["setter", "dog", "animal", "sea"])
    assert set(keywords(SIDECAR, DIGIKAM)) == {"Pets/dog/Rex", "animal/dog/setter", "animal", "sea"}
    assert {"Pets|dog|Rex", "animal|dog|setter"} <= set(keywords(SIDECAR, LIGHTROOM))
    assert {"Rex", "setter", "dog", "animal", "sea"} == set(keywords(SIDECAR))
    tag(["cat", "animal"], "--overwrite")
    assert set(keywords(SIDECAR, DIGIKAM)) == {"Pets/dog/Rex", "animal/cat", "animal"}


def test_a_keyword_that_a_person_removes_leaves_every_path(tag):
    tag(["setter", "dog", "animal"], "--csv", "table.csv")
    edit_table("table.csv", a={"keywords": "setter, animal"})
    call("apply", "table.csv", "--xmp")
    assert set(keywords(SIDECAR, DIGIKAM)) == {"animal/setter", "animal"}
    assert set(keywords(SIDECAR)) == {"setter", "animal"}
