"""`--xmp`, `--embed` and `mtsm apply`, read back by Exiv2 and Pillow."""

import os
import random
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import mtsm
from mtsm.errors import DatasetError
from mtsm.images.loading import load_image
from tests.fake_runtime import Counting
from tests.helpers import call, files_limited_to, noise_image
from tests.outputs.photos import photo, raw_file, table
from tests.outputs.second_reader import description, exiv2_tags, exiv2_write, needs_tools

pytestmark = needs_tools

TEXT = "-all= $Make <b>&amp; Größe\n一只狗 كلب 🐕"
KEYWORDS = ["собака", "007", "base64:AAAA", "-x"]
DARKTABLE = """<?xml version="1.0" encoding="UTF-8"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/"
 xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:darktable="http://darktable.sf.net/"
 xmp:Rating="4" darktable:history_end="2" darktable:xmp_version="5">
<dc:subject><rdf:Bag><rdf:li>Holiday</rdf:li></rdf:Bag></dc:subject>
<darktable:masks_history><rdf:Seq/></darktable:masks_history>
<darktable:history><rdf:Seq>
<rdf:li darktable:num="0" darktable:operation="exposure"
 darktable:params="0000803f" darktable:multi_name=""/>
<rdf:li darktable:num="1" darktable:operation="crop"
 darktable:params="gz11eJxj+/==" darktable:multi_name="é"/>
</rdf:Seq></darktable:history></rdf:Description></rdf:RDF></x:xmpmeta>"""


def state(path):
    """What embedding must leave as it is."""
    moved = (
        "Offset",
        "ExifTag",
        "XMLPacket",
        "JPEGInterchangeFormat",
        "GPSTag",
        "InteroperabilityTag",
    )
    tags = {k: x for k, x in exiv2_tags(path).items() if not any(word in k for word in moved)}
    status = path.stat()
    return tags, (load_image(path).tobytes(), status.st_mode, status.st_mtime_ns)


def test_every_format_takes_any_text_under_any_name_and_keeps_the_rest():
    names = [f"-{x}$1 %d\nü.{x}" for x in ("jpg", "png", "tif", "webp", "heic", "avif")]
    paths = [*map(photo, names), photo("a PNG.jpg", format="PNG")]
    for path in paths:
        path.chmod(0o640)
        os.utime(path, (1e9, 1e9))
    before = list(map(state, paths))
    call("apply", table([(x, TEXT, ", ".join(KEYWORDS)) for x in paths]), "--embed")
    for path, (tags, rest) in zip(paths, before, strict=True):
        now, now_rest = state(path)
        assert tags["Exif.Image.Artist"] == "An artist"
        assert (tags.items() <= now.items(), now_rest == rest) == (True, True), path
        xmp = ElementTree.fromstring(Image.open(path).info["xmp"].strip(b"\0"))
        assert [x.text for x in xmp.findall(".//{*}description//{*}li")] == [TEXT]
        for name in "subject", "TagsList", "hierarchicalSubject":
            assert [x.text for x in xmp.findall(f".//{{*}}{name}//{{*}}li")] == KEYWORDS
    assert description(paths[0]) == description(paths[1]) == TEXT
    assert set(Path().iterdir()) == {*paths, Path("table.csv")}
    assert not any(b"Original" in path.read_bytes() for path in paths)


def test_real_files_keep_their_pixels_and_tags_or_get_a_sidecar(sample_data):
    paths = sorted(
        x
        for x in Path(shutil.copytree(sample_data / "images", "in")).rglob("*.*")
        if x.suffix != ".md"
    )
    paths.append(Path(shutil.copy(sample_data / "photos/000000011699.jpg", "in")))  # XMP twice.
    for path in Path("in"), *Path("in").rglob("*"):
        path.chmod(0o755)
    before = list(map(state, paths))
    result = call("apply", table([(x, "A test.", "test") for x in paths]), "--embed", "--overwrite")
    refused = [path for path in paths if f"{path.absolute()} gets a sidecar" in result.stderr]
    assert {path.suffix for path in refused} == {".bmp", ".gif"}, result.stderr
    for path, (tags, rest) in zip(paths, before, strict=True):
        now, now_rest = state(path)
        assert now_rest == rest, path
        assert {
            k
            for k in tags
            if now.get(k) != tags[k] and not re.search("escription|ubject|Toolkit", k)
        } == set(), path
        assert path in (*refused, paths[-1]) or description(path) == "A test.", path


@pytest.mark.parametrize("name", ["a.png.xmp", "a.XMP"])
def test_another_programs_sidecar_keeps_its_edits_and_its_keywords(library, name):
    (sidecar := Path("in", name)).write_text(DARKTABLE)
    before = exiv2_tags(sidecar)
    call("apply", table([("in/a.png", "A wall.", "holiday, wall")]), "--xmp")
    after = exiv2_tags(sidecar)
    assert sum("darktable" in key for key in before) > 10
    changed = {key for key in before if after.get(key) != before[key] and key.startswith("Xmp")}
    assert changed == {"Xmp.dc.subject"}
    assert after["Xmp.dc.subject"] == after["Xmp.digiKam.TagsList"] == "Holiday, wall"
    assert (description(sidecar), len(list(Path("in").iterdir()))) == ("A wall.", 4)


def test_a_persons_description_is_kept_wherever_it_is_and_a_cameras_is_none(library):
    places = {
        "1.jpg": "set Exif.Image.ImageDescription Mine",
        "2.jpg": "set Iptc.Application2.Caption Mine",
        "3.jpg": "set Xmp.dc.description lang=de-DE Meins",
        "4.xmp": "set Xmp.dc.description Mine",
        "5.jpg.xmp": "set Xmp.dc.description Mine",
        "6.jpg": "set Exif.Image.ImageDescription OLYMPUS DIGITAL CAMERA",
    }
    paths = [photo(f"{number}.jpg") for number in range(1, 7)]
    for name, command in places.items():
        exiv2_write(Path(name), command)
    before = {path: path.read_bytes() for path in map(Path, places)}
    assert "which is kept: 5." in call("caption", *paths, "--embed", "--xmp").stderr
    assert [path.name for path in before if path.read_bytes() != before[path]] == ["6.jpg"]
    tags = exiv2_tags(paths[5])
    assert tags["Exif.Image.ImageDescription"] == "Café 6"
    assert description(Path("6.jpg.xmp")) == "Café 6"
    call("caption", *paths, "--embed", "--xmp", "--skip-existing")
    assert Counting.seen == 6
    call("caption", *paths[:3], "--embed", "--overwrite")
    assert [description(path) for path in paths[:2]] == ["Café 7", "Café 8"]
    assert "Iptc.Application2.Caption" not in exiv2_tags(paths[1])
    assert "Meins" in exiv2_tags(paths[2])["Xmp.dc.description"]


def test_a_correction_replaces_mtsms_text_alone_and_makes_it_data(library, caplog):
    photo("in/d.png")
    call("caption", "in", "--embed")
    with pytest.raises(DatasetError, match="mtsm wrote all 4 descriptions"):
        mtsm.load_dataset("in")
    exiv2_write(Path("in/c.png"), "set Xmp.dc.description Typed in an app")
    rows = [
        ("in/a.png", "A wall.", "edited"),
        ("in/b.png", "Café 2", "right"),
        ("in/c.png", "No.", "edited"),
    ]
    reviewed = table(rows, ("image", "caption", "reviewed"))
    assert "2 written, 1 kept, 0 failed." in call("apply", reviewed, "--embed").stderr
    assert mtsm.load_dataset("in").captions == ["A wall.", "Café 2", "Typed in an app"]
    assert "unreviewed text, which are left out: 1." in caplog.text
    call("apply", reviewed, "--embed", "--sidecars", "--overwrite")
    assert description(Path("in/c.png")) == Path("in/c.txt").read_text().strip() == "No."


def test_a_raw_file_gets_a_sidecar_and_is_captioned_once_with_its_twin(library):
    import pillow_jxl  # noqa: F401

    raws = [raw_file("in/lone.DNG"), raw_file("in/twin.dng")]
    before, _ = [path.read_bytes() for path in raws], photo("in/twin.JPG")
    red, _, blue = (pixels := load_image(raws[0])).mean(axis=(0, 1))
    assert (pixels.shape[0] > pixels.shape[1], red > 2 * blue) == (True, True)
    assert "so they got a sidecar: 2." in call("caption", "in", "--embed").stderr
    assert [path.read_bytes() for path in raws] == before
    texts = [description(Path("in", name)) for name in ("lone.xmp", "twin.xmp", "twin.JPG")]
    assert texts == ["Café 4", "Café 5", "Café 5"]
    Image.fromarray(noise_image(0)).save("a.jxl", lossless=True)
    np.testing.assert_array_equal(load_image("a.jxl"), noise_image(0))
    shutil.copy(raws[0], "renamed.tif")
    assert "it is DNG" in call("apply", table([("renamed.tif", "A wall.")]), "--embed").stderr
    assert Path("renamed.tif").read_bytes() == before[0]


def test_what_cannot_be_written_is_named_and_left_whole(library, monkeypatch):
    Path("in/a.png").chmod(0o444)
    Path("in/c.png.xmp").write_text(DARKTABLE[:400])
    before = {path: path.read_bytes() for path in Path("in").iterdir()}
    errors = call("caption", "in", "--embed", status=1).stderr
    assert "a.png is read-only" in errors
    assert "c.png.xmp" in call("caption", "in/c.png", "--xmp", status=1).stderr
    with files_limited_to(400):
        call("caption", "in/b.png", "--embed", "--overwrite", status=1)
    assert set(Path("in").iterdir()) == before.keys()
    assert {x.name for x in before if x.read_bytes() != before[x]} <= {"b.png", "c.png"}
    assert description(Path("in/b.png")) == "Café 2"
    monkeypatch.setenv("PATH", "")
    seen = Counting.seen
    assert "apt install" in call("caption", "in", "--xmp", status=1).stderr
    assert Counting.seen == seen


@pytest.mark.parametrize(
    "kills", [pytest.param(3, marks=pytest.mark.slow), pytest.param(20, marks=pytest.mark.soak)]
)
def test_kills_leave_every_photo_whole_and_a_rerun_finishes(kills, tmp_path):
    Path("in").mkdir()
    paths = [photo(f"in/{number}.jpg", number) for number in range(4 * kills)]
    pixels, chance = [load_image(path).tobytes() for path in paths], random.Random(0)
    command = [
        sys.executable,
        "-m",
        "mtsm",
        "apply",
        table([(x, f"Photo {x.stem}") for x in paths]),
        "--embed",
    ]

    def done():
        return sum(b"mtsm" in path.read_bytes() for path in paths)

    for _ in range(kills):
        count = done()
        with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(tmp_path)}) as job:
            while done() == count and job.poll() is None:
                time.sleep(0.005)
            time.sleep(chance.uniform(0, 0.08))
            job.kill()
        assert [load_image(path).tobytes() for path in paths] == pixels
    subprocess.run(command, check=True)
    assert set(Path("in").iterdir()) == set(paths)
    assert list(map(description, paths)) == [f"Photo {path.stem}" for path in paths]


@pytest.mark.slow
def test_from_photos_to_a_fine_tuned_run(trained_run, colours_folder):
    folder = Path(shutil.copytree(colours_folder / "images", "photos"))
    call("caption", folder, "--model", trained_run, "--embed", "--csv", "all.csv")
    rows = [(x, f"A {x.stem[3:]} wall stands today") for x in sorted(folder.iterdir())[:20]]
    call("apply", table(rows), "--embed")
    result = call(
        "train", folder, "--from", trained_run, "--out", "tuned", "--epochs", 1, "--no-report"
    )
    assert "unreviewed text, which are left out: 4." in result.stderr
    assert "stands" in mtsm.load("tuned").model.vocabulary.words
