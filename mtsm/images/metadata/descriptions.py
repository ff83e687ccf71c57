"""Which tags hold a description and the record of who wrote it."""

import contextlib
import dataclasses
import re

from mtsm.images.metadata import original_key
from mtsm.images.metadata.boilerplate import is_boilerplate, is_doubtful, is_signature
from mtsm.images.metadata.tool import Tags, as_list
from mtsm.images.stored_caption import (
    UNREADABLE,
    Author,
    Reviewed,
    StoredCaption,
    without_controls,
)

DESCRIPTION, _RECORD = "XMP-dc:Description", "XMP-mtsm:Authorship"
EXIF, IPTC, _TIFF = "IFD0:ImageDescription", "IPTC:Caption-Abstract", "XMP-tiff:ImageDescription"
# mtsm reads these, and never changes them.
COMMENTS = (
    "ExifIFD:UserComment",
    "XMP-exif:UserComment",
    "IFD0:XPComment",
    "File:Comment",
    "PNG:Description",
    "PNG:Comment",
)
# Apps that ask ExifTool for `Model` take the first of these for the camera.
_FORMAT_1 = "XMP-mtsm:Model", "XMP-mtsm:TextDigest", "XMP-mtsm:Reviewed"
_IPTC_BYTES = 2000


def author_in(tags: Tags) -> Author:
    """Return a file's record."""
    line, model, digest, reviewed = ("".join(items(tags, x)[:1]) for x in (_RECORD, *_FORMAT_1))
    if line or not digest:
        return Author.parse(line)
    return Author(model, digest, Reviewed.NO if reviewed == "no" else Reviewed.YES)


def descriptions_in(tags: Tags) -> list[StoredCaption]:
    """Return each text of a file that describes the picture, in any language."""
    names = [*(x for x in tags if x.startswith(DESCRIPTION)), _TIFF, IPTC, EXIF, *COMMENTS]
    found: dict[str, StoredCaption] = {}
    for name in names:
        for text in items(tags, name):
            if (one := described(_as_utf8(text) if "PNG" in name else text, tags, name)).text:
                found.setdefault(one.text, one)
    return list(found.values())


def described(text: str, tags: Tags, name: str = DESCRIPTION) -> StoredCaption:
    """Return a text with its author, as it would count in a tag. A camera's text is empty."""
    is_binary = name in COMMENTS and re.search(r"[\0-\x08\x0e-\x1f]", text.strip("\0"))
    text, author = without_controls(text), author_in(tags)
    if author.is_about(text):
        return StoredCaption().with_text(text, author)
    device = [*items(tags, "IFD0:Make"), *items(tags, "IFD0:Model")]
    if is_binary or is_boilerplate(text, device) or (name in COMMENTS and is_signature(text)):
        return StoredCaption()
    # An editor copies EXIF's text into XMP without a person having seen it.
    is_camera_tag = name in COMMENTS or text in map(without_controls, items(tags, EXIF))
    if is_doubtful(text, is_from_camera_tag=is_camera_tag):
        return StoredCaption(text, author=Author.of(text, "", Reviewed.UNKNOWN))
    return StoredCaption(text)


def text_values(text: str, tags: Tags, photo: Tags) -> dict[str, str]:
    """Return the values that give a file this description. Older copies must not contradict it.

    Args:
        photo: The photo's own tags, if the file is its sidecar.
    """
    text = without_controls(text)
    values = {f"{DESCRIPTION}-x-default": text}
    values |= {name: text for name in (EXIF, _TIFF, IPTC) if any(items(tags, name))}
    if any(items(photo, EXIF) + items(photo, _TIFF)):  # Immich prefers this one to dc:description.
        values[_TIFF] = text
    if IPTC in values:
        # Its other tags depend on its character set.
        values[IPTC] = text if text.isascii() and len(text) <= _IPTC_BYTES else ""
    return values


def record_values(old: StoredCaption, new: StoredCaption, tags: Tags) -> dict[str, str]:
    """Return the values that record a caption's author, and delete the tags of format 1."""
    author = author_in(tags)
    if (new.text, new.reviewed) != (old.text, old.reviewed):
        # A person's text gets a record too, so that it is never taken for a camera's.
        author = new.author if new.reviewed else Author.of(new.text, "none", Reviewed.YES)
    record = dataclasses.replace(author, keywords=new.author.keywords)
    earlier = {name: "" for name in (*_FORMAT_1, original_key.TAG) if name in tags}
    return {_RECORD: str(record)} | earlier


def items(tags: Tags, name: str) -> list[str]:
    """Return a tag's values."""
    return as_list(tags.get(name, []))


def readable_items(tags: Tags, name: str) -> list[str]:
    """Return those that can be written elsewhere."""
    return [x for x in map(without_controls, items(tags, name)) if x and UNREADABLE not in x]


def _as_utf8(text: str) -> str:
    """PNG's plain text is Latin-1 by its standard, and often UTF-8 in fact."""
    with contextlib.suppress(UnicodeError):
        return bytes(ord(x) if x < "\u0100" else x.encode("cp1252")[0] for x in text).decode()
    return text
