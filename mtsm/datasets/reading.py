"""Reading caption files within size limits, with errors that name the file and the position."""

import codecs
import io
import logging
import re
from pathlib import Path
from typing import Any

from mtsm.errors import DatasetError
from mtsm.utils.encodings import CODE_PAGES, UNICODE, readings

MAX_BYTES = 10**9  # Karpathy's file for COCO has 145 MB.

_START_BYTES = 4096
_FENCED = re.compile(r"\s*```\w*\n(.*\n)```\s*", re.DOTALL)
_BLOCK = 2**22

logger = logging.getLogger(__name__)


def read_bytes(path: Path) -> bytes:
    """Return a caption file's bytes."""
    try:
        require_size(path, path.stat().st_size)
        data = bytearray()
        with path.open("rb") as file:
            while block := file.read(_BLOCK):  # A pipe's size is not known in advance.
                data += block
                require_size(path, len(data))
    except OSError as error:
        raise DatasetError(f"{path} cannot be read: {error.strerror}.") from None
    return bytes(data)


def require_size(path: Path | str, size: int) -> None:
    """Raise if `size` bytes are too many for a caption file."""
    if size > MAX_BYTES:
        raise DatasetError(
            f"{path} holds more than {MAX_BYTES / 1e9:g} GB, the limit for a caption file. "
            "Leave out what is not image names, captions or splits."
        )


def read_text(path: Path, encoding: str | None = None) -> str:
    """Return a file's text with `\\n` for every line end, and without a byte-order mark."""
    return decode(read_bytes(path), path, encoding)


def read_exact_text(path: Path, encoding: str | None = None) -> str:
    """As `read_text`, for text that will be written to a user's file: a guess will not do."""
    data = read_bytes(path)
    if encoding is None and data:
        _require_whole_utf8(data, path)
        names = list(readings(data).values())
        if len(names) != 1:
            raise DatasetError(
                f"{path} is not UTF-8, and its encoding could be {' or '.join(names) or 'any'}. "
                "Save it as UTF-8."
            )
        (encoding,) = names
    return decode(data, path, encoding or "utf-8")


def decode(data: bytes, path: Path, encoding: str | None = None) -> str:
    """Do what `read_text` does, for the bytes of `path`."""
    if encoding is None:
        _require_whole_utf8(data, path)
    name = encoding or _detect_encoding(data)
    try:
        text = io.TextIOWrapper(io.BytesIO(data), name).read().removeprefix("\ufeff")
    except UnicodeError as error:
        raise DatasetError(
            f"{path} is not {name} text ({error}). Save it as UTF-8, or give its --encoding."
        ) from None
    if not (encoding or name.lower() in UNICODE or text.isascii()):
        logger.warning(
            "%s is not UTF-8, and is read as %s: %.200r. If those letters are wrong, give "
            "--encoding.",
            *(path, name, next(line for line in io.StringIO(text) if not line.isascii()).strip()),
        )
    return fenced[1] if (fenced := _FENCED.fullmatch(text)) else text


def first_lines(path: Path, encoding: str | None = None) -> list[str]:
    """Return enough of a file's lines to tell its format, stripped and without blank ones."""
    with path.open("rb") as file:
        data = file.read(_START_BYTES)
    text = data.decode(encoding or _detect_encoding(data), "replace").removeprefix("\ufeff")
    return [line.strip() for line in re.split("[\r\n]", text) if line.strip()]


def _require_whole_utf8(data: bytes, path: Path) -> None:
    """A few stray bytes must not make a file that is UTF-8 pass for a code page."""
    try:
        data.decode()
    except UnicodeDecodeError as error:
        text = data.decode(errors="replace")
        faults = text.count("\ufffd")
        letters = len(text) - len(text.encode("ascii", "ignore")) - faults
        # By chance, up to half of a double-byte code page's letters are valid UTF-8 too.
        is_mostly = letters >= faults and (faults <= 2 or letters > 3 * faults)
        if data.startswith(codecs.BOM_UTF8) or (is_mostly and b"\0" not in data[:_START_BYTES]):
            line = len(data[: error.start + 1].splitlines())
            raise DatasetError(
                f"{path} is UTF-8, but line {line} has the stray byte {data[error.start]:#04x}. "
                "Retype that character, or give the file's --encoding."
            ) from None


def _detect_encoding(data: bytes) -> str:
    import chardet

    found = chardet.detect(data, include_encodings=UNICODE + CODE_PAGES, max_bytes=len(data) + 1)
    return found["encoding"] or "utf-8"


def int_if_integral(value: Any) -> Any:
    """Return 12 for 12.0, as spreadsheets and pandas write it, and anything else as it is."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def without_blanks(captions: list[str]) -> tuple[str, ...]:
    """Strip surrounding whitespace, and drop blank captions."""
    return tuple(filter(None, map(str.strip, captions)))
