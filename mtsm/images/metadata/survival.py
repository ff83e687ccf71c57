"""Whether a file comes through a change to its metadata whole."""

import re
from collections.abc import Callable, Iterator

import numpy as np

from mtsm.errors import ImageError
from mtsm.images.finding import HEIF_SIGNATURE
from mtsm.images.loading import load_image
from mtsm.images.metadata.descriptions import items
from mtsm.images.metadata.tool import RefusalError, Tags, Values

# ExifTool's names. It could write to raw files too, and then their makers' programs may not.
_EMBEDDABLE = re.compile(r"JPEG|MPO|A?PNG|TIFF|(Extended )?WEBP.*|HEI[CF]|AVIF")
# What moves or is renewed when a file is rewritten.
_MAY_CHANGE = re.compile(
    r"SourceFile|(ExifTool|File|RIFF|XMP-x|XMP-xmpNote):(?!Comment).*|.*(Offsets?|Start|Padding)"
    r"|QuickTime:MediaData.*"
)
_MARKER = re.compile(rb"\xff([^\0\xff])")
_TAG_MARKERS = b"\xe1\xe2\xed"  # EXIF and XMP, profiles and MPF, IPTC: compared tag by tag.
_C2PA = b"jumdc2pa"  # How a manifest's box begins, in every format.
# ExifTool knows where these point. Others, such as a motion photo's, hold places in the file too.
_PLAIN_BOXES = {b"ftyp", b"meta", b"mdat", b"free", b"skip"}
_GAIN_MAP = re.compile(rb"tmap|hdrgainmap")
_KEEPS_GAIN_MAPS = 13.09


def require_embeddable(data: bytes, tags: Tags, exiftool_version: Callable[[], float]) -> None:
    """Raise `RefusalError` for a photo with parts that no comparison could show to be intact."""
    if not _EMBEDDABLE.fullmatch(kind := tags.get("File:FileType", "of an unknown type")):
        raise RefusalError(f"it is {kind}")
    if _C2PA in data or "XMP-dcterms:Provenance" in tags:
        raise RefusalError("its C2PA signature would break")
    if HEIF_SIGNATURE.match(data):
        boxes = dict(_boxes(data))
        if boxes.keys() - _PLAIN_BOXES or any("MotionPhoto" in name for name in tags):
            raise RefusalError("it holds a video or other data that would break")
        if _GAIN_MAP.search(boxes.get(b"meta", b"")) and exiftool_version() < _KEEPS_GAIN_MAPS:
            raise RefusalError(f"ExifTool before {_KEEPS_GAIN_MAPS} would break its HDR gain map")


def require_same_tags(before: Tags, after: Tags, values: Values) -> None:
    """Raise unless the changed copy has the values, and every other tag as it was."""
    wanted = {name.removesuffix("-x-default"): value for name, value in values.items()}
    others = (name for name in before.keys() - wanted.keys() if not _MAY_CHANGE.fullmatch(name))
    if lost := sorted(name for name in others if after.get(name, "") != before[name]):
        raise RefusalError(f"writing would change its {lost[0]}")
    for name in wanted:
        # JSON has no case for `true`, and a second block of XMP may keep its own values.
        expected, found = ({x.lower() for x in items(tags, name) if x} for tags in (wanted, after))
        if not expected <= found:
            raise RefusalError(f"its {name} did not read back as it was written")


def require_same_picture(before: bytes, after: bytes) -> None:
    """Raise unless the pixels are the same, and all that follows a JPEG's, such as a video."""
    if before.startswith(b"\xff\xd8"):
        if list(_picture_parts(before)) != list(_picture_parts(after)):
            raise RefusalError("writing would change its picture, or the data after it")
        return
    try:
        is_same = np.array_equal(load_image(before), load_image(after))
    except ImageError:
        raise RefusalError("its picture cannot be decoded to compare it") from None
    if not is_same:
        raise RefusalError("writing would change its pixels")


def _picture_parts(jpeg: bytes) -> Iterator[bytes]:
    """Yield the segments that a decoder reads, and then all from the first scan to the end."""
    start = 2
    while (marker := _MARKER.search(jpeg, start)) and marker[1] != b"\xda":
        start = marker.end() + int.from_bytes(jpeg[marker.end() : marker.end() + 2])
        if marker[1] not in _TAG_MARKERS:
            yield jpeg[marker.start() : start]
    yield jpeg[marker.start() if marker else 0 :]


def _boxes(heif: bytes) -> Iterator[tuple[bytes, memoryview]]:
    start = 0
    while start < len(heif):
        size = int.from_bytes(heif[start : start + 4]) or len(heif) - start
        size = int.from_bytes(heif[start + 8 : start + 16]) if size == 1 else size
        yield heif[start + 4 : start + 8], memoryview(heif)[start : start + size]
        start += max(size, 8)
