"""One long-lived ExifTool. Its arguments are lines of text, so no user's name or text is one."""

import base64
import contextlib
import json
import os
import re
import shutil
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import exiftool

from mtsm.errors import ImageError, MtsmError
from mtsm.utils.files import no_room_as_error, printable

Tags = Mapping[str, Any]  # By group and name, such as "XMP-dc:Subject".

INSTALL = "`apt install libimage-exiftool-perl`, or `brew install exiftool`"


def is_installed() -> bool:
    """Say whether the program is on the PATH."""
    return shutil.which("exiftool") is not None


def _read_until(descriptor: int, end: bytes, block_size: int) -> bytes:
    data = bytearray()
    while not data[-len(end) - 4 :].strip().endswith(end):
        if not (block := os.read(descriptor, block_size)):
            raise MtsmError("ExifTool was killed. No photo is half written, so run the job again.")
        data += block
    return bytes(data)


exiftool.exiftool._read_fd_endswith = _read_until  # Its own reads for ever once ExifTool has died.


class ExifTool:
    """Reads files through links with plain names, and writes only copies of them."""

    def __init__(self) -> None:
        if not is_installed():
            raise MtsmError(f"A photo's metadata needs ExifTool. Install it with {INSTALL}.")
        self._scratch = tempfile.TemporaryDirectory(prefix="mtsm-")
        self._folder, config = Path(self._scratch.name), Path(__file__).with_name("exiftool.config")
        self._process = exiftool.ExifTool(common_args=[], config_file=config, encoding="utf-8")

    def read(self, path: Path) -> Tags:
        """Return the tags that are stored in a file. Numbers stay as they are written."""
        output = self._run("-json", "-G1:4", "-n", "-a", "-e", "--System:all", self._link(path))
        found = json.loads(output, parse_int=str, parse_float=str)[0] if output.strip() else {}
        tags: dict[str, Any] = {}
        for key, value in found.items():  # A file may hold a tag twice, as in two blocks of XMP.
            name = re.sub(r":(Copy\d+)?:", ":", key)
            tags[name] = [*as_list(tags[name]), *as_list(value)] if name in tags else value
        if error := tags.get("ExifTool:Error") or self._failure():
            raise ImageError(f"The metadata of {path} cannot be read: {error}.")
        return tags

    def changed_copy(
        self, path: Path, values: Mapping[str, str | Sequence[str]], deleted: Sequence[str] = ()
    ) -> Path:
        """Return a copy with these values, where a list's are added. The next call replaces it.

        If there is no such file, it is a new sidecar.
        """
        out, changes = self._folder / f"new{_suffix(path)}", self._folder / "values.json"
        out.unlink(missing_ok=True)
        with no_room_as_error("a temporary file"):
            changes.write_text(json.dumps([{name: _as_data(x) for name, x in values.items()}]))
            source = [self._link(path)] if path.exists() else []
            self._run("-n", f"-json+={changes}", *(f"-{x}=" for x in deleted), "-o", out, *source)
            if (error := self._failure()) or not out.exists():
                raise ImageError(f"{path} cannot be written: {error or 'nothing changed'}.")
        return out

    def close(self) -> None:
        """End the process."""
        # Ctrl-C may have reached it too.
        with contextlib.suppress(OSError), self._scratch, warnings.catch_warnings(action="ignore"):
            if self._process.running:
                self._process.terminate()

    def _run(self, *arguments: object) -> str:
        if not self._process.running:
            self._process.run()
        return self._process.execute(*map(str, arguments), raw_bytes=True).decode(errors="replace")

    def _failure(self) -> str:
        lines = self._process.last_stderr.decode(errors="replace").splitlines() or [""]
        reason = lines[-1].removeprefix("Error: ").partition(f" - {self._folder}")[0]
        return (reason or "ExifTool failed") if self._process.last_status else ""

    def _link(self, path: Path) -> Path:
        link = self._folder / f"file{_suffix(path)}"
        link.unlink(missing_ok=True)
        link.symlink_to(path.absolute())
        return link


def as_list(value: Any) -> list[str]:
    """Return a tag's items. ExifTool gives a list of one as that item."""
    return list(map(str, value if isinstance(value, list) else [value]))


def _suffix(path: Path) -> str:
    """A photo's type goes by its content, since its suffix may be wrong."""
    return ".xmp" * (path.suffix.lower() == ".xmp")


def _as_data(value: str | Sequence[str]) -> Any:
    if not isinstance(value, str):
        return list(map(_as_data, value))
    return f"base64:{base64.b64encode(printable(value).encode()).decode()}"
