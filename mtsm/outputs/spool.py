"""Texts that wait on disk, since a large page's pictures would fill the memory."""

import os
import tempfile
import weakref
from pathlib import Path
from typing import NamedTuple

from mtsm.utils.files import no_room_as_error, printable


class Spool:
    """A file that stays open for as long as one of its spans is in use.

    Args:
        path: A file to read. Without one, it is a temporary file to add to.
    """

    def __init__(self, path: Path | None = None) -> None:
        self.file = path.open("rb") if path else tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def add(self, text: str) -> "Span":
        """Write a text at the end."""
        with no_room_as_error(Path(tempfile.gettempdir())):
            start, size = self.file.tell(), self.file.write(printable(text).encode())
            self.file.flush()
        return Span(self, start, size)


class Span(NamedTuple):
    """Some bytes of a spool. `str` reads them."""

    spool: Spool
    start: int
    size: int

    def __str__(self) -> str:
        return os.pread(self.spool.file.fileno(), self.size, self.start).decode()
