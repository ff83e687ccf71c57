"""What a sidecar needs besides a caption: to hide nothing of its photo, and to lose nothing."""

import re

from mtsm.images.metadata.descriptions import DESCRIPTION, EXIF, IPTC, described, readable_items
from mtsm.images.metadata.tool import RefusalError, Tags
from mtsm.utils.encodings import readings

# These describe the bytes of the photo's own file, such as its video or its depth map.
NOT_FOR_SIDECARS = (
    *(f"XMP-{name}:all" for name in ("GCamera", "GImage", "GDepth", "GAudio", "Device", "xmpNote")),
    *("XMP-GContainer:all", "XMP-hdrgm:all", "XMP-xmp:Thumbnails"),
)
# digiKam and darktable take these from a sidecar, even where it has none.
OLDER_TAGS = {
    "XMP-dc:Title": ("IPTC:ObjectName", "IFD0:XPTitle"),
    "XMP-xmp:Rating": ("IFD0:Rating",),
    "XMP-dc:Creator": ("IPTC:By-line", "IFD0:Artist"),
    "XMP-dc:Rights": ("IPTC:CopyrightNotice", "IFD0:Copyright"),
    "XMP-photoshop:Headline": ("IPTC:Headline",),
    "XMP-photoshop:Credit": ("IPTC:Credit",),
    "XMP-photoshop:Source": ("IPTC:Source",),
    "XMP-photoshop:City": ("IPTC:City",),
    "XMP-photoshop:State": ("IPTC:Province-State",),
    "XMP-photoshop:Country": ("IPTC:Country-PrimaryLocationName",),
    "XMP-iptcCore:Location": ("IPTC:Sub-location",),
    DESCRIPTION: (IPTC, EXIF),
}


def older_values(photo: Tags) -> dict[str, str | list[str]]:
    """Return what the photo has only in IPTC or EXIF, as values for its new sidecar."""
    values: dict[str, str | list[str]] = {}
    for name, sources in OLDER_TAGS.items():
        found = next(filter(None, (readable_items(photo, x) for x in sources)), [])
        if name == DESCRIPTION:
            found = [text for text in found if described(text, photo).text]
        if found and not readable_items(photo, name):
            values[name] = found if name == "XMP-dc:Creator" else found[0]
    return values


def as_utf8(sidecar: bytes) -> bytes:
    """Return a sidecar as ExifTool and Exiv2 can read it. Windows' editors save UTF-16."""
    if b"\0" not in sidecar[:16]:
        return sidecar.strip() and sidecar
    if len(found := readings(sidecar)) != 1:
        raise RefusalError("it is not text")
    return re.sub(r"<\?(xml|xpacket)\b.*?\?>", "", next(iter(found))).strip().encode()


def with_empty_lists(new: bytes, old: bytes, tags: Tags) -> bytes:
    """ExifTool drops them, and darktable writes one for a photo without masks."""
    empty = {name.lower().encode() for name, value in tags.items() if value == ""}
    for found in re.finditer(rb"<((\w+):\w+)>\s*<rdf:(?:Seq|Bag) ?/>\s*</\1>", old):
        namespace = re.search(rb"xmlns:%b=(['\"]).*?\1" % found[2], old)
        if namespace and b"xmp-" + found[1].lower() in empty and b"<" + found[1] not in new:
            about = b"".join(re.findall(rb"rdf:about='.*?'", new)[:1])
            part = b"<rdf:Description %b %b>%b</rdf:Description>" % (about, namespace[0], found[0])
            new = new.replace(b"</rdf:RDF>", part + b"\n</rdf:RDF>")
    return new
