"""A file that gains a job's results, while people and other jobs may write to it too."""

import contextlib
import fcntl
import functools
import logging
import os
import time
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mtsm.errors import ImageError, MtsmError
from mtsm.inference.caption import Caption, Result
from mtsm.outputs.destinations import check_output
from mtsm.outputs.writer import JobOptions, Writer
from mtsm.utils.files import is_file, replacing
from mtsm.utils.paths import escaped_name, file_named, relative_path
from mtsm.utils.signals import uninterrupted

_SAVE_SECONDS = 30  # About the most that a killed job loses.
_WORK_A_SAVE = 20  # A large file is saved less often, so that saving stays a twentieth of the time.

logger = logging.getLogger(__name__)


class MergedFile(Writer):
    """Each save reads the file again. It stays as it is until an image has a new caption.

    Attributes:
        folder: The file's own, which its names are relative to.
        entries: What this job has to add, by `key`. All are offered at each save, since an editor
            may have saved an older copy over them.
    """

    def __init__(self, path: Path, options: JobOptions) -> None:
        super().__init__(path, options)
        check_output(path)
        self.folder, self.entries = path.resolve().parent, dict[str, Any]()
        self._real = functools.lru_cache(maxsize=4096)(os.path.realpath)
        self._has_news, self._due = False, time.monotonic() + _SAVE_SECONDS

    def entry(self, name: str, written: str, result: Result) -> Any:
        """Return what `merged` needs of a result. `written` is the image's name in the file."""
        raise NotImplementedError

    def merged(self) -> str:
        """Return the file's text as it is now, with `entries` added."""
        raise NotImplementedError

    def written_name(self, name: str) -> str:
        """Return what the file calls an image."""
        return escaped_name(relative_path(name, self.folder))

    def key(self, name: str | Path) -> str:
        """Return one text for every way of naming a file."""
        folder, base = os.path.split(str(name).replace("\0", ""))
        return unicodedata.normalize("NFC", escaped_name(f"{self._real(folder)}/{base}"))

    def located(self, written: str) -> Path:
        """Return the image that the file names so."""
        path = file_named(written, self.folder)
        # Earlier releases wrote names from the working directory. A bare one could be any folder's.
        is_earlier = "/" in written and not is_file(path) and is_file(written)
        return Path(written) if is_earlier else path

    def add(self, name: str, result: Result) -> None:
        written = self.written_name(name)
        if isinstance(result, ImageError):
            result = ImageError(str(result).replace(name, written))
        self.entries[self.key(name)] = self.entry(name, written, result)
        self._has_news |= isinstance(result, Caption)
        if self._has_news and (started := time.monotonic()) > self._due:
            try:
                self.finish()
            except (MtsmError, OSError) as error:  # An editor may be half-way through saving it.
                logger.warning("%s mtsm tries again later.", error)
            ended = time.monotonic()
            self._due = ended + max(_SAVE_SECONDS, _WORK_A_SAVE * (ended - started))

    def finish(self) -> None:
        if not self._has_news:
            return None
        with uninterrupted(), _locked(self.folder):
            while True:
                with contextlib.suppress(_ChangedError):
                    return self._save()

    def _save(self) -> None:
        check_output(self.path)
        version = _version(self.path)
        with replacing(self.path) as scratch:
            scratch.write_text(self.merged(), "utf-8", newline="")
            if _version(self.path) != version:  # An editor takes no lock.
                raise _ChangedError


class _ChangedError(Exception):
    pass


def _version(path: Path) -> tuple[int, ...]:
    return (x.st_ino, x.st_size, x.st_mtime_ns) if path.exists() and (x := path.stat()) else ()


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The folder is locked, since the file is replaced, and a lock file would be left behind."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # NFS cannot. Comparing versions must do there.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
