"""One long-lived ExifTool. It only ever writes to a pipe, so it cannot harm or leave a file."""

import base64
import contextlib
import functools
import json
import os
import re
import secrets
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from mtsm.errors import ImageError, MtsmError
from mtsm.images.stored_caption import UNREADABLE
from mtsm.utils.encodings import readings
from mtsm.utils.files import no_room_as_error, printable

Tags = Mapping[str, Any]  # By group and name, such as "XMP-dc:Subject".
Values = Mapping[str, str | Sequence[str]]  # An empty one deletes its tag.

INSTALL = "`apt install libimage-exiftool-perl`, or `brew install exiftool`"

# Numbers as they are stored, and IPTC's bytes as they are, since it seldom names its encoding.
_READING = ("-json", "-G1:4", "-n", "-a", "-e", "-charset", "iptc=UTF8")
_TEXT = re.compile(r"(IFD0|IPTC|XMP-\w+|PNG):[\w-]+|\w+:(User)?Comment")
# ExifTool waits for ever at the end of its input. This tells it to stop, also if mtsm is killed.
_FEEDER = ("/bin/sh", "-c", r"cat; printf '\n-stay_open\nFalse\n'")


class RefusalError(ImageError):
    """A file cannot be changed safely. The message is the reason alone."""


def is_installed() -> bool:
    """Say whether the program is on the PATH."""
    return shutil.which("exiftool") is not None


class ExifTool:
    """Its arguments are lines of text, so users' texts and bytes go through files without names."""

    def __init__(self) -> None:
        if not is_installed():
            raise MtsmError(f"A photo's metadata needs ExifTool. Install it with {INSTALL}.")
        self._stack = contextlib.ExitStack()
        self._pipes: tuple[IO[bytes], IO[bytes]] | None = None

    def read(self, source: Path | bytes) -> Tags:
        """Return the tags that are stored in a file."""
        name = self._name_of(source)
        tags = _tags(self._run(*_READING, "--System:all", name))
        if error := tags.get("ExifTool:Error"):
            raise RefusalError(error)
        # ExifTool shows each byte that is not UTF-8 as a question mark, unless asked for bytes.
        if doubtful := [x for x, value in tags.items() if "?" in str(value) and _TEXT.fullmatch(x)]:
            exact = _tags(self._run(*_READING, "-b", *(f"-{x}" for x in doubtful), name))
            tags |= _decoded(
                {x: as_list(exact[x]) for x in doubtful if "base64:" in str(exact.get(x))}
            )
        return tags

    def changed(self, data: bytes, values: Values) -> bytes:
        """Return a file's bytes with these values. No bytes give a new sidecar."""
        written = {name: _as_data(value) for name, value in values.items() if value}
        source = [self._name_of(data)] if data else []
        changes = self._filled("values", json.dumps([written]).encode())
        deleted = (f"-{name}=" for name, value in values.items() if not value)
        return self._run(
            "-n", *deleted, f"-json={changes}", "-o", "-" if data else "-.xmp", *source
        )

    def sidecar_from(self, photo: Path, without: Iterable[str]) -> bytes:
        """Return a sidecar with the photo's XMP, or no bytes if it has nothing to copy."""
        copied = "-tagsFromFile", self._name_of(photo.read_bytes()), "-all:all<XMP:all"
        with contextlib.suppress(RefusalError):
            return self._run(*copied, *(f"--{name}" for name in without), "-o", "-.xmp")
        return b""

    def version(self) -> float:
        """Return ExifTool's own."""
        return float(self._run("-ver").split()[0])

    def close(self) -> None:
        """End the process."""
        self._pipes = None
        with contextlib.suppress(BrokenPipeError):
            self._stack.close()

    def _start(self) -> tuple[IO[bytes], IO[bytes]]:
        if self._pipes is None:
            enter, config = self._stack.enter_context, Path(__file__).with_name("exiftool.config")
            names = "source", "values", "errors"
            unnamed = functools.partial(tempfile.TemporaryFile, "a+b", buffering=0)
            self._files: dict[str, Any] = {name: enter(unnamed()) for name in names}
            # In sessions of their own, so that Ctrl-C stops the job and not ExifTool.
            piped: Any = {"stdout": subprocess.PIPE, "start_new_session": True}
            feeder: Any = subprocess.Popen(
                _FEEDER, stdin=subprocess.PIPE, env={"PATH": os.defpath}, **piped
            )
            process: Any = subprocess.Popen(
                ["exiftool", "-config", config, "-stay_open", "True", "-@", "-"],
                stdin=enter(feeder).stdout,
                stderr=self._files["errors"],
                pass_fds=[file.fileno() for file in self._files.values()],
                **piped,
            )
            self._pipes = feeder.stdin, enter(process).stdout
            self._stack.callback(process.kill)
        return self._pipes

    def _run(self, *arguments: str) -> bytes:
        commands, answers = self._start()
        for file in self._files.values():
            file.seek(0)  # macOS shares the position with ExifTool.
        self._files["errors"].truncate()
        number = secrets.randbits(62)  # So that no file holds the end of the answer.
        answer, end = bytearray(), b"{ready%d}\n" % number
        with contextlib.suppress(BrokenPipeError):
            commands.write(os.fsencode("\n".join([*arguments, f"-execute{number}\n"])))
            commands.flush()
        while not answer.endswith(end):
            if not (block := os.read(answers.fileno(), 2**20)):
                raise MtsmError("ExifTool was killed. No photo is half written: run the job again.")
            answer += block
        self._files["errors"].seek(0)
        said = self._files["errors"].read().decode(errors="replace")
        if len(answer) > len(end) and not re.search("(?m)^Error", said):
            return bytes(answer[: -len(end)])
        reasons = re.findall(r"(?m)^(?:Error|Warning): (.*?)(?: - /.*)?$", said)
        raise RefusalError("; ".join(dict.fromkeys(reasons)) or said.strip() or "ExifTool failed")

    def _name_of(self, source: Path | bytes) -> str:
        if isinstance(source, Path) and not re.search("[\r\n]", name := str(source.absolute())):
            return name
        return self._filled("source", source.read_bytes() if isinstance(source, Path) else source)

    def _filled(self, name: str, data: bytes) -> str:
        self._start()
        (file := self._files[name]).truncate(0)
        with no_room_as_error("a temporary file"), open(file.fileno(), "ab", closefd=False) as out:
            out.write(data)
        return f"/dev/fd/{file.fileno()}"


def as_list(value: Any) -> list[str]:
    """Return a tag's items. ExifTool gives a list of one as that item."""
    return list(map(str, value if isinstance(value, list) else [value]))


def _tags(output: bytes) -> dict[str, Any]:
    found = json.loads(output.decode(errors="replace"), parse_int=str, parse_float=str)[0]
    tags: dict[str, Any] = {}
    for key, value in found.items():  # A file may hold a tag twice, as in two blocks of XMP.
        name = re.sub(r":(Copy\d+)?:", ":", key)
        tags[name] = [*as_list(tags[name]), *as_list(value)] if name in tags else value
    return tags


def _decoded(tags: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """One program wrote them all, and its encoding shows better in more text."""
    coded = {}
    for item in (item for items in tags.values() for item in items if item.startswith("base64:")):
        with contextlib.suppress(ValueError):
            data = base64.b64decode(item.removeprefix("base64:"), validate=True)
            if UNREADABLE in data.decode(errors="replace"):
                coded[item] = data.replace(b"\0", b"")
    found = list(readings(b"\n".join(coded.values()), ["Windows-1252"]).values())
    texts = {
        item: data.decode(found[0], "replace")
        if len(found) == 1
        else data.decode("ascii", "replace")
        for item, data in coded.items()
    }
    return {name: [texts.get(item, item) for item in items] for name, items in tags.items()}


def _as_data(value: str | Sequence[str]) -> Any:
    if not isinstance(value, str):
        return list(map(_as_data, value))
    return f"base64:{base64.b64encode(printable(value).encode()).decode()}"
