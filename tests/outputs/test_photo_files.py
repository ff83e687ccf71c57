"""What writing a caption must leave whole: the file, its other metadata, and who may open it."""

import hashlib
import os
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

import pytest
from PIL import Image, PngImagePlugin

import mtsm
from mtsm.images.metadata.tool import ExifTool
from mtsm.utils.user_files import replace_file
from tests.helpers import call, write_files
from tests.outputs.conftest import PHOTO
from tests.outputs.photos import photo, table
from tests.outputs.second_reader import description, exiv2_tags, exiv2_write, keywords, needs_tools

pytestmark = [needs_tools, pytest.mark.usefixtures("library")]
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root may choose a file's group")

XMP = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-'
    'syntax-ns#"><rdf:Description rdf:about="" %s/></rdf:RDF></x:xmpmeta>'
)
ACL = "system.posix_acl_access"
# The owner and user 4321 may read and write, and the group may read.
WITH_A_GUEST = struct.pack("<I", 2) + b"".join(
    struct.pack("<HHi", *entry)
    for entry in [(1, 6, -1), (2, 6, 4321), (4, 4, -1), (16, 6, -1), (32, 0, -1)]
)


def segment(marker, data):
    return bytes([0xFF, marker]) + (len(data) + 2).to_bytes(2) + data


def jpeg_with(name, *segments, trailer=b""):
    data = photo(name).read_bytes()
    Path(name).write_bytes(data[:2] + b"".join(segments) + data[2:] + trailer)
    return Path(name)


def box(kind, data):
    return (len(data) + 8).to_bytes(4) + kind + data


def iptc(*fields, digest=False):
    data = b"".join(bytes([0x1C, 2, tag]) + len(x).to_bytes(2) + x for tag, x in fields)
    resources = {0x404: data} | ({0x425: hashlib.md5(data).digest()} if digest else {})
    blocks = (
        b"8BIM" + number.to_bytes(2) + b"\0\0" + len(x).to_bytes(4) + x + bytes(len(x) % 2)
        for number, x in resources.items()
    )
    return segment(0xED, b"Photoshop 3.0\0" + b"".join(blocks))


def signed_jpeg():
    uuid = bytes.fromhex("6332706100110010800000aa00389b71")
    manifest = box(b"jumb", box(b"jumd", uuid + b"\3c2pa\0"))
    return jpeg_with("d.jpg", segment(0xEB, b"JP\0\1\0\0\0\1" + manifest))


def motion_heic():
    path = photo("d.heic")
    path.write_bytes(path.read_bytes() + box(b"sefd", b"The video's place in the file"))
    return path


@pytest.mark.parametrize(
    ("make", "reason"),
    [(signed_jpeg, "C2PA"), (motion_heic, "a video"), (lambda: photo("d.bmp"), "it is BMP")],
)
def test_a_file_that_might_not_survive_gets_a_sidecar_once(make, reason):
    before = (path := make()).read_bytes()
    said = call("caption", path, "--embed", "--keywords").stderr
    assert reason in said
    assert "so they got a sidecar: 1." in said
    sidecar = Path("d.xmp").read_bytes()
    assert "1 skipped" in call("caption", path, "--embed", "--keywords", "--skip-existing").stderr
    call("caption", path, "--embed", "--keywords")
    assert (path.read_bytes(), Path("d.xmp").read_bytes()) == (before, sidecar)
    assert description(Path("d.xmp")) == "Café 1"


@pytest.mark.parametrize(("version", "place"), [(13.08, "d.xmp"), (13.09, "d.heic")])
def test_a_gain_map_needs_a_new_exiftool(version, place, monkeypatch):
    monkeypatch.setattr(ExifTool, "version", lambda _: version)
    data = photo("d.heic").read_bytes()
    assert data.count(b"Exif\0") == 2  # The item's type, and the start of its data.
    Path("d.heic").write_bytes(data.replace(b"Exif\0", b"tmap\0", 1))
    call("caption", "d.heic", "--embed")
    assert [x.name for x in Path().glob("d.*") if "Café 1".encode() in x.read_bytes()] == [place]


def test_exiftools_reason_is_passed_on():
    Path("in/a.png").write_bytes(PHOTO[:-12])  # Pillow needs no end marker.
    said = call("apply", table([("in/a.png", "A wall.")]), "--embed").stderr
    assert "Truncated PNG image" in said
    assert Path("in/a.png").read_bytes() == PHOTO[:-12]


def test_a_pixel_phones_photo_keeps_its_extended_xmp_and_its_video():
    depth = "QUJD" * 20_000
    extended = (
        XMP % f'xmlns:G="http://ns.google.com/photos/1.0/camera/" G:Note="{depth}"'
    ).encode()
    guid = hashlib.md5(extended).hexdigest().upper()
    main = XMP % f'xmlns:xmpNote="http://ns.adobe.com/xmp/note/" xmpNote:HasExtendedXMP="{guid}"'
    start = b"http://ns.adobe.com/xmp/extension/\0" + guid.encode() + len(extended).to_bytes(4)
    parts = [start + at.to_bytes(4) + extended[at : at + 60_000] for at in (0, 60_000)]
    segments = [
        segment(0xE1, x) for x in (b"http://ns.adobe.com/xap/1.0/\0" + main.encode(), *parts)
    ]
    path = jpeg_with("d.jpg", *segments, trailer=(video := box(b"ftyp", b"mp42" * 100)))
    call("caption", path, "--embed")
    assert description(path) == "Café 1"
    assert path.read_bytes().endswith(video)
    assert subprocess.check_output(["exiftool", "-b", "-Note", path]).decode() == depth


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be"])
def test_a_sidecar_in_utf_16_is_read_and_keeps_its_tags(encoding):
    tags = 'xmlns:dc="http://purl.org/dc/elements/1.1/" dc:description="Größe ist alles"'
    Path("in/a.xmp").write_text(f'<?xpacket begin="∩╗┐" id="W5M0"?>\r\n{XMP % tags}', encoding)
    call("caption", "in/a.png", "--xmp", "--keywords")
    assert "Größe ist alles" in description(Path("in/a.xmp"))
    assert keywords(Path("in/a.xmp")) == ["cup", "thing 1"]


@as_root
def test_files_keep_their_group_and_acl_and_a_sidecar_gets_its_photos():
    call("caption", "in/b.png", "--csv", "a.csv", "--html", "a.html")
    for name in "in/a.png", "a.csv", "a.html":
        os.chown(name, 1234, 5678)
        os.setxattr(name, ACL, WITH_A_GUEST)
    call("caption", "in/a.png", "--embed", "--xmp", "--sidecars", "--csv=a.csv", "--html=a.html")
    for name in "in/a.png", "in/a.png.xmp", "in/a.txt", "a.csv", "a.html":
        status = Path(name).stat()
        assert "Café 2".encode() in Path(name).read_bytes()
        assert (status.st_gid, status.st_mode & 0o777) == (5678, 0o660), name
        assert os.getxattr(name, ACL) == WITH_A_GUEST


@as_root
def test_a_member_of_a_files_group_keeps_it_and_nobody_else_takes_it():
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = paths = Path(folder, "ours"), Path(folder, "theirs")
        Path(folder).chmod(0o777)
        for path, owner, group in (ours, 1234, 5678), (theirs, 4321, 8765):
            path.write_text("old")
            path.chmod(0o660)
            os.chown(path, owner, group)
        groups = os.getgroups()
        os.setgroups([5678])
        os.seteuid(4321)
        try:
            replace_file(ours, b"new")
            with pytest.raises(PermissionError, match="group"):
                replace_file(theirs, b"new")
        finally:
            os.seteuid(0)
            os.setgroups(groups)
        assert [(x.read_text(), x.stat().st_gid) for x in paths] == [("new", 5678), ("old", 8765)]


def test_nothing_is_written_beside_what_is_no_image():
    Path("prog.py").write_text("print()")
    result = call("apply", table([("prog.py", "A wall.")]), "--xmp", "--sidecars", status=1)
    assert "prog.py is not an image" in result.stderr
    assert list(Path().glob("prog*")) == [Path("prog.py")]


def test_a_new_sidecar_begins_with_what_its_photo_says():
    path = jpeg_with("d.jpg", iptc((5, b"Winter"), (25, b"Frost"), (25, b"Yard"), (90, b"Oslo")))
    exiv2_write(path, "set Xmp.xmp.Rating 4", "set Xmp.lr.hierarchicalSubject Places|Home")
    call("caption", path, "--xmp")
    tags = exiv2_tags(Path("d.jpg.xmp"))
    assert (tags["Xmp.xmp.Rating"], tags["Xmp.photoshop.City"]) == ("4", "Oslo")
    assert tags["Xmp.dc.title"].endswith("Winter")
    assert tags["Xmp.digiKam.TagsList"] == "Places/Home, Frost, Yard"
    call("caption", path, "--embed", "--keywords")
    assert exiv2_tags(path)["Xmp.digiKam.TagsList"] == "Places/Home, Frost, Yard, cup, thing 2"


def test_the_iptc_digest_follows_a_new_caption():
    path = jpeg_with("d.jpg", iptc((120, b"An old text."), (25, b"Frost"), digest=True))
    call("apply", table([(path, "A wall.")]), "--embed", "--overwrite")
    with Image.open(path) as image:
        resources = image.info["photoshop"]
    assert b"A wall." in resources[0x404]
    assert resources[0x425] == hashlib.md5(resources[0x404]).digest()


@pytest.mark.parametrize("text", ["OLYMPUS DIGITAL CAMERA", "      "])
def test_a_cameras_text_does_not_hide_the_caption_from_immich(text):
    call("caption", photo("d.jpg", described=text), "--xmp", "--embed")
    assert exiv2_tags(Path("d.jpg.xmp"))["Xmp.tiff.ImageDescription"].endswith("Café 1")
    assert exiv2_tags(Path("d.jpg"))["Exif.Image.ImageDescription"] == "Café 1"


def test_mtsms_record_is_not_taken_for_the_cameras_model_or_a_keyword():
    call("caption", "in/a.png", "--xmp", "--keywords")
    assert subprocess.check_output(["exiftool", "-Model", "-Keywords", "in/a.png.xmp"]) == b""


def test_a_description_in_a_comment_or_from_takeout_is_left_alone():
    Path("more").mkdir()
    mine = "Grüße from the old pier"
    exiv2_write(photo("more/1.jpg"), f"set Exif.Photo.UserComment charset=Unicode {mine}")
    photo("more/2.jpg", comment=mine)
    (info := PngImagePlugin.PngInfo()).add(b"tEXt", b"Description\0" + mine.encode())
    photo("more/3.png", pnginfo=info)
    photo("more/4(1).jpg")
    takeout = {"title": "4.jpg", "description": mine, "imageViews": "1"}
    write_files(Path("more"), {"4.jpg.supplemental-met(1).json": takeout})
    photo("more/5.jpg", comment="CREATOR: gd-jpeg v1.0 (using IJG JPEG v62), quality = 90")
    assert "1 captioned, 4 skipped" in call("caption", "more", "--embed", "--skip-existing").stderr
    described = [x.name for x in Path("more").iterdir() if b"mtsm" in x.read_bytes()]
    assert described == ["5.jpg"]
    assert mtsm.load_dataset("more").captions == [mine] * 4


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Un vélo près du château.", "utf-8"),
        ("Grüße aus Köln.", "cp1252"),
        ("Собака на пляже", "cp1251"),
    ],
)
def test_old_tags_reach_a_sidecar_and_a_table_as_the_same_letters(text, encoding):
    data = text.encode(encoding)
    jpeg_with("d.jpg", iptc((120, data), (25, data)))
    photo("e.jpg", described=data)
    call("caption", "d.jpg", "e.jpg", "--xmp", "--keywords", "--sidecars", "--skip-existing")
    assert keywords(Path("d.jpg.xmp"))[0] == text
    for stem in "de":
        assert description(Path(f"{stem}.jpg.xmp")) == Path(f"{stem}.txt").read_text()[:-1] == text


def test_a_table_is_applied_in_its_own_encoding_or_refused():
    sure, unsure = "Un café près de la fenêtre", "Fin de línea"
    Path("t.csv").write_bytes(f"image,caption\rin/a.png,{sure}\r".encode("mac-roman"))
    call("apply", "t.csv", "--embed")
    Path("t.csv").write_bytes(f"image,caption\nin/b.png,{unsure}\n".encode("mac-roman"))
    assert "give its --encoding" in call("apply", "t.csv", "--embed", status=2).stderr
    assert "Save it as UTF-8" in call("caption", "in", "--csv", "t.csv", status=2).stderr
    call("apply", "t.csv", "--embed", "--encoding", "mac-roman")
    assert [description(Path("in", name)) for name in ("a.png", "b.png")] == [sure, unsure]


def test_exclude_takes_gitignores_patterns():
    names = "private/d.png", "x/private/e.png", "x/f.png", "x/f.dng", "x/g.png", "top/h.png"
    write_files(Path("in"), dict.fromkeys([*names, "x/top/i.png"], PHOTO))
    photo("in/x/f.jpg")
    patterns = "private/", "/top", "[a-g].png", "!b.png", "*.dng"
    result = call("caption", "in", "--xmp", *(f"--exclude={x}" for x in patterns))
    assert sorted(x.name for x in Path("in").rglob("*.xmp")) == [
        "b.png.xmp",
        "f.jpg.xmp",
        "i.png.xmp",
    ]
    assert "3 captioned, 0 skipped, 0 failed" in result.stderr
    assert (
        call("caption", "in/a.png", "in/b.png", "--exclude", "a.*").stdout == "in/b.png\tCafé 4\n"
    )


def test_public_photos_survive_and_a_second_run_changes_no_byte(sample_data):
    folder = Path(shutil.copytree(sample_data / "library", "more", copy_function=shutil.copyfile))
    folder.chmod(0o755)
    photo("more/dates.jpg")
    call("caption", folder, "--embed", "--keywords")
    call("caption", folder / "dates.jpg", "--xmp")
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    call("caption", folder, "--embed", "--keywords")
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before
    motion = "samsung-motion.heic"
    assert before[motion] == (sample_data / "library" / motion).read_bytes()
    assert description(folder / "samsung-motion.xmp") == "Café 3"
    assert b"MotionPhoto" not in before["samsung-motion.xmp"]
    assert keywords(folder / "picasa-keywords.jpg", "Xmp.digiKam.TagsList")[:2] == ["Frost", "Yard"]
    dates = exiv2_tags(folder / "dates.xmp")
    assert dates["Xmp.xmp.CreateDate"] == "2000-09-27T14:35:33+02:00"
    assert description(folder / "dates.xmp") == "Café 4"
