"""A described photo keeps its key in a feature store, until any other program changes it.

mtsm writes the key into the XMP, with a checksum of all the file's other bytes.
"""

import functools
import hashlib
import re
import zlib
from pathlib import Path

TAG = "XMP-mtsm:Original"

_MARK = re.compile(rb"<mtsm:Original>([0-9a-f]{32})\+([0-9a-f]{32})<")
_PNG_CHUNK = b"iTXtXML:com.adobe.xmp"


def key_of(path: Path) -> str:
    """Return the first 32 digits of the SHA-256 that the file had before mtsm described it."""
    status = path.stat()
    return _key(path, (status.st_ino, status.st_size, status.st_ctime_ns))


def unsealed_value(path: Path) -> str:
    """Return the tag's value for the file's next version."""
    return f"{key_of(path)}+{'0' * 32}"


def sealed(data: bytes) -> bytes:
    """Return that version's bytes, with the checksum filled in."""
    if not (mark := _MARK.search(data)):
        return data
    return _with_checksum(data, mark, _digest(_with_checksum(data, mark, "0" * 32)))


@functools.cache
def _key(path: Path, version: tuple[int, ...]) -> str:
    mark = _MARK.search(data := path.read_bytes())
    return mark[1].decode() if mark and sealed(data) == data else _digest(data)


def _with_checksum(data: bytes, mark: re.Match[bytes], checksum: str) -> bytes:
    new = bytearray(data)
    new[slice(*mark.span(2))] = checksum.encode()
    if data.startswith(b"\x89PNG") and (start := data.rfind(_PNG_CHUNK, 0, mark.start())) > 0:
        end = start + 4 + int.from_bytes(data[start - 4 : start])
        new[end : end + 4] = zlib.crc32(new[start:end]).to_bytes(4)
    return bytes(new)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
