"""Exiv2, which digiKam and darktable use, as the reader that is not ExifTool."""

import re
import shutil
import subprocess

import pytest

needs_tools = pytest.mark.skipif(
    not (shutil.which("exiftool") and shutil.which("exiv2")), reason="needs exiftool and exiv2"
)
EMPTY = '<?xpacket begin="" id="W5M0MpCehiHzreSzNTczkc9d"?><x:xmpmeta xmlns:x="adobe:ns:meta/"/>'


def exiv2_write(path, *commands):
    if not path.exists():
        path.write_text(EMPTY)
    subprocess.run(["exiv2", "-q", *(f"-M{x}" for x in commands), path.absolute()], check=True)


def exiv2_tags(path):
    done = subprocess.run(
        ["exiv2", "-q", "-u", "-b", "-PEIXkv", path.absolute()], capture_output=True
    )
    rows = re.split(r"(?m)^((?:Exif|Iptc|Xmp)\.\S+) *", done.stdout.decode(errors="replace"))
    return dict(zip(rows[1::2], (value.removesuffix("\n") for value in rows[2::2]), strict=True))


def description(path):
    return exiv2_tags(path).get("Xmp.dc.description", "").removeprefix('lang="x-default" ')


def keywords(path, name="Xmp.dc.subject"):
    return [word for word in exiv2_tags(path).get(name, "").split(", ") if word]
