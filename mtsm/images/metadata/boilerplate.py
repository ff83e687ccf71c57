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
    r"still|video|camera|cam|image|imaging|pictures?|photo|comment|systems|co|ltd|inc|\w*\d\w*"
)
_STOCK = re.compile(
    r"(?i)default|untitled|my beautiful picture|<[^<>]*>|dcim[\\/].*|exif_jpeg\w*|oplus_\d+|_cuva"
    r"|(dsc[a-z]?|_?[id]mg|imgp|imag|pict|pxl|cimg|sam|dji|gopr|mvi|p)[_-]?\d{4,}[\d_]*(\.\w+)?"
    r"|(file written|created|generated|processed) (by|with) (the )?(adobe photoshop|gimp|vsco)\b.*"
)
# Huawei's phones give the shooting mode.
_MODE = re.compile(r"[b-df-hj-np-tv-xz]{3,6}|cof|dav|mde|nor|edf|dig|bty|oz[a-z]{2,4}|smacap_\w+")
_SIGNATURE = re.compile(
    r"""(?x)
    (?i: \b(?:v(?:er(?:sion)?)?\.?\s?\d+\.\d | copyright | https?: | www\. | \w\.com\b
        | jpe?g | quality | corp\b | inc\b | (?:creator|software|host|source|filter|charset)\s?: )
      | ^\s*(?:file\ |this\ image\ was\ )?
        (?:written|created|generated|processed|optimi[sz]ed|compressed|converted|edited|resized)
        \ (?:by|with|using)\b
      | \((?:c|r|tm)\) )
    | [©®™] | \w\s?=\s?\S | \d\.\d+\.\d | [{<].*[}>] | (?:\w+\s?:[^:]+){3}
    | ^[A-Z]\w*\ [A-Z][a-z]+[A-Z]\w*$
    """
)


def is_boilerplate(text: str, device: Iterable[str] = ()) -> bool:
    """Say whether a description is surely not a person's, so that a caption may replace it.

    Args:
        device: The camera's make and model.
    """
    if not text.isascii():
        return False
    if not any(map(str.isalnum, text)) or _STOCK.fullmatch(text) or _MODE.fullmatch(text):
        return True
    names = {word for name in device for word in _words(name)}
    marks = [x in names or bool(re.fullmatch(f"{_MAKERS}|{_JARGON}", x)) for x in _words(text)]
    others = [word for word, is_mark in zip(_words(text), marks, strict=True) if not is_mark]
    # "Apple" or "Canon camera" could be what a photo shows.
    is_plain = text.isupper() or sum(marks) > 1 or re.search(rf"(?i)\b({_JARGON})\b|\d", text)
    is_stock = any(marks) and all(re.fullmatch(_FILLER, word) for word in others)
    return is_stock and bool(is_plain or text.casefold() in map(str.casefold, device))


def is_signature(comment: str) -> bool:
    """Say whether a comment is a program's name, its settings or a notice, as most are."""
    is_code = comment.isascii() and " " not in comment and not comment.istitle()
    return is_code or comment == "Screenshot" or bool(_SIGNATURE.search(comment))


def is_doubtful(text: str, *, is_from_camera_tag: bool = False) -> bool:
    """Say whether it may be a camera's after all, or has no words to learn from.

    Args:
        is_from_camera_tag: Whether it is in a tag that cameras and converters write.
    """
    if UNREADABLE in text or not any(map(str.isalpha, text)):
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
