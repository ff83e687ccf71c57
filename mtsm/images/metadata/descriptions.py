"""Which tags hold a description and keywords, and who wrote them."""

import hashlib
import re
from collections.abc import Sequence
from typing import NamedTuple

from mtsm.images.metadata.tool import Tags, as_list

DESCRIPTION, SUBJECT = "XMP-dc:Description", "XMP-dc:Subject"
_EXIF, _IPTC = "IFD0:ImageDescription", "IPTC:Caption-Abstract"
_COPIES = _EXIF, "XMP-tiff:ImageDescription", _IPTC
# Each list of nested keywords, and what parts their levels.
_NESTED = {"XMP-digiKam:TagsList": "/", "XMP-lr:HierarchicalSubject": "|"}
_BOILERPLATE = re.compile(
    r"(?i)((olympus|lg|minolta|konica minolta|sanyo|kodak|samsung) )?digital (still )?camera"
    r"|sony dsc|samsung( csc| camera pictures)?|<samsung .*>|<digimax .*>|<kenox .*>"
    r"|exif_jpeg_?\w*|default|dcim[\\/].*|cof|dav|sdr|mde|rhdr|ozedf|oplus_\d+|binary comment|_cuva"
)


class Description(NamedTuple):
    """A photo's text.

    Attributes:
        model: What wrote it, if mtsm did and no one has changed or reviewed it since.
    """

    text: str
    model: str | None = None


def description_in(tags: Tags) -> Description | None:
    """Return a file's description, in any language. A person's comes before mtsm's."""
    names = [*(name for name in tags if name.startswith(DESCRIPTION)), *_COPIES]
    texts = (_cleaned(text) for name in names for text in _items(tags, name))
    found = [
        Description(text, _model_of(text, tags))
        for text in texts
        if any(map(str.isalnum, text)) and not _BOILERPLATE.fullmatch(text)
    ]
    return min(found, key=lambda one: one.model is not None, default=None)


def keywords_in(tags: Tags) -> list[str]:
    """Return the plain keywords."""
    return list(dict.fromkeys([*_items(tags, SUBJECT), *_items(tags, "IPTC:Keywords")]))


def describing(
    tags: Tags, text: str, model: str, is_reviewed: bool
) -> tuple[dict[str, str], list[str]]:
    """Return the values to write and the tags to delete. Older copies must not contradict XMP."""
    text = _cleaned(text)
    values = {f"{DESCRIPTION}-x-default": text, "XMP-mtsm:Model": model}
    values |= {
        "XMP-mtsm:TextDigest": _digest(text),
        "XMP-mtsm:Reviewed": "yes" if is_reviewed else "no",
    }
    copies = [name for name in _COPIES if str(tags.get(name, "")).strip()]
    # IPTC holds 2,000 bytes, in a character set that its other tags depend on.
    deleted = [_IPTC] * (_IPTC in copies and not (text.isascii() and len(text) <= 2000))
    return values | {name: text for name in copies if name not in deleted}, deleted


def adding(tags: Tags, keywords: Sequence[str], hidden: Tags) -> dict[str, list[str]]:
    """Return the items to add to each list.

    An app reads one list, and a sidecar's in place of the photo's, which are the `hidden` tags. So
    a list that is begun here gets the person's keywords too.
    """
    new, values = list(filter(None, map(_cleaned, keywords))), {}
    plain = [*keywords_in(tags), *keywords_in(hidden)]
    for name, separator in {SUBJECT: "", **_NESTED}.items() if new else ():
        nested = [
            item.replace(other, separator)
            for key, other in _NESTED.items()
            for item in (*_items(tags, key), *_items(hidden, key))
        ]
        known, added = {item.casefold() for item in _items(tags, name)}, dict[str, str]()
        for item in *(() if known else (separator and nested) or plain), *new:
            if item.casefold() not in known:
                added.setdefault(item.casefold(), item)
        values[name] = list(added.values())
    return {name: items for name, items in values.items() if items}


def has_values(tags: Tags, values: Tags) -> bool:
    """Say whether a file that has been read back holds what was written."""
    return all(
        {x.lower() for x in _items(values, name)}
        <= {x.lower() for x in _items(tags, name.removesuffix("-x-default"))}
        for name in values
    )


def _items(tags: Tags, name: str) -> list[str]:
    return as_list(tags.get(name, []))


def _model_of(text: str, tags: Tags) -> str | None:
    is_own = tags.get("XMP-mtsm:TextDigest") == _digest(text)
    return (
        str(tags.get("XMP-mtsm:Model"))
        if is_own and tags.get("XMP-mtsm:Reviewed") == "no"
        else None
    )


def _cleaned(text: str) -> str:
    """XML cannot hold most controls."""
    return re.sub("[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff\ufffe\uffff]", "", text).strip()


def _digest(text: str) -> str:
    return f"sha256-{hashlib.sha256(text.encode()).hexdigest()[:16]}"
