"""The feature-store key that a photo with tags of format 1 carries in `mtsm:Original`.

Stored runs and feature stores know such a photo by it. It counts while its checksum, of all the
file's other bytes, still fits. mtsm removes the tag when it next writes to the photo.
"""

import functools
import hashlib
import re
import zlib
from pathlib import Path

from mtsm.utils.user_files import Version, version_of

TAG = "XMP-mtsm:Original"

_MARK = re.compile(rb"<mtsm:Original>([0-9a-f]{32})\+([0-9a-f]{32})<")
_PNG_CHUNK = b"iTXtXML:com.adobe.xmp"


def key_of(path: Path) -> str:
    """Return that key, or else the first 32 digits of the file's SHA-256."""
    return _key(path, version_of(path))


@functools.cache
def _key(path: Path, version: Version) -> str:
    mark = _MARK.search(data := path.read_bytes())
    is_intact = mark and _digest(_without_checksum(data, mark)) == mark[2].decode()
    return mark[1].decode() if mark and is_intact else _digest(data)


def _without_checksum(data: bytes, mark: re.Match[bytes]) -> bytes:
    new = bytearray(data)
    new[slice(*mark.span(2))] = b"0" * 32
    if data.startswith(b"\x89PNG") and (start := data.rfind(_PNG_CHUNK, 0, mark.start())) > 0:
        end = start + 4 + int.from_bytes(data[start - 4 : start])
        new[end : end + 4] = zlib.crc32(new[start:end]).to_bytes(4)
    return bytes(new)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
