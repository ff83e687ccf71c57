"""Telling a person's description from the text that cameras and programs fill in."""

import re
from collections.abc import Iterable

from mtsm.images.stored_caption import UNREADABLE

_MAKERS = (
    "acd|adobe|agfa|apple|benq|canon|casio|digimax|epson|fuji|fujifilm|ge|gopro|hp|huawei|ijg|intel"
    "|kenox|kodak|konica|kyocera|lg|minolta|nikon|olympus|panasonic|pentax|photoshop|polaroid"
    "|praktica|ricoh|rollei|samsung|sanyo|sony|toshiba|traveler|vivitar"
)
_JARGON = "digital|dsc|csc|dcf|dcim|exif|jpe?g|binary"
_FILLER = (
    r"still|video|camera|cam|image|imaging|pictures?|comment|systems|co|ltd|inc"
    r"|(?!(19|20)\d\d$)\w*\d\w*"  # A model's number, but no year.
)
_STOCK = re.compile(
    rf"(?i:default|untitled|my beautiful picture|<({_MAKERS})\b[^<>]*>|dcim[\\/].*|exif_jpeg\w*"
    r"|oplus_\d+|_cuva|(file written by adobe photoshop|created with (the )?gimp)\W*[\d.]*)"
    r"|(DSC[A-Z]?|_?[ID]MG|IMGP|IMAG|PICT|PXL|CIMG|SAM|DJI|GOPR|MVI|P)[_-]?\d{4,}[\d_]*(\.\w+)?"
)
# Huawei's phones give the shooting mode.
_MODE = re.compile(
    r"r?[hs]dr[a-z]{0,2}|cof|dav|mde|nor|edf|dig|bty|[fr]bt|btf|ptr|rpt|oz(nor|edf|cob)|smacap_\w+"
)
_CREDIT = re.compile(
    r"(?i)(?:(?:file|picture|photo|(?:this )?image)(?: was)? )?(?:written|created|generated|shot"
    r"|taken|scanned|saved|processed|optimi[sz]ed|compressed|converted|edited|resized)"
    r" (?:by|with|using)\b"
)
_SIGNATURE = re.compile(
    r"""(?x)
    (?i: \b(?:v(?:er(?:sion)?)?\.?\s?\d+\.\d | copyright | https?: | www\. | \w\.com\b | jpe?g
        | (?:corp|inc|gmbh)\b | (?:creator|software|host|source|filter|charset)\s?: )
      | \((?:c|r|tm)\) | ^adobe\b | \b(?:gimp|photoshop|vsco|snapseed|imagemagick)\b )
    | [©®™] | \w\s?=\s?\S | \{.*\} | <\?xml | (?:\w:\s?-?\d.*){2} | ^Created\ with\ [A-Z]
    """
)


def is_boilerplate(text: str, device: Iterable[str] = ()) -> bool:
    """Say whether a description is surely not a person's, so that a caption may replace it.

    Args:
        device: The camera's make and model.
    """
    if not text.isascii():
        return False
    names = {word for name in device for word in _words(name)}
    is_mode = _MODE.fullmatch(text) or (
        {"huawei", "honor"} & names and re.fullmatch("[a-z]{3}", text)
    )
    if not any(map(str.isalnum, text)) or _STOCK.fullmatch(text) or is_mode:
        return True
    marks = [x in names or bool(re.fullmatch(f"{_MAKERS}|{_JARGON}", x)) for x in _words(text)]
    others = [word for word, is_mark in zip(_words(text), marks, strict=True) if not is_mark]
    # "Apple" or "Canon camera" could be what a photo shows.
    is_plain = text.isupper() or sum(marks) > 1 or re.search(rf"(?i)\b({_JARGON})\b|\d", text)
    is_stock = any(marks) and all(re.fullmatch(_FILLER, word) for word in others)
    return is_stock and bool(is_plain or text.casefold() in map(str.casefold, device))


def is_signature(comment: str) -> bool:
    """Say whether a comment is a program's name, its settings or a notice, as most are."""
    is_code = comment.isascii() and " " not in comment and not re.fullmatch("[A-Z][a-z]+", comment)
    return is_code or comment == "Screenshot" or bool(_SIGNATURE.search(comment))


def is_doubtful(text: str, *, is_from_camera_tag: bool = False) -> bool:
    """Say whether it may be a camera's after all, or has no words to learn from.

    Args:
        is_from_camera_tag: Whether it is in a tag that cameras and converters write.
    """
    if UNREADABLE in text or not any(map(str.isalpha, text)):
        return True
    if _CREDIT.match(text) or re.fullmatch(r"\w+ \d{3,}", text):  # As in "Picture 001".
        return True
    if not text.isascii():
        return False
    if " " not in text:
        return is_from_camera_tag or not text.istitle() or any(map(str.isdigit, text))
    # Sentences have words in lower case, and names of products have none.
    has_plain_word = any(word.isalpha() and word.islower() for word in re.findall(r"\w+", text))
    return text.isupper() or (is_from_camera_tag and (not has_plain_word or is_signature(text)))


def _words(text: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", text.lower())
