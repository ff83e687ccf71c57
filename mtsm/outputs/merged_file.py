"""A file that gains a job's results, while people and other jobs may write to it too."""

import contextlib
import dataclasses
import fcntl
import functools
import logging
import os
import time
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from mtsm.errors import ImageError, MtsmError
from mtsm.images.stored_caption import Author, StoredCaption
from mtsm.inference.caption import Caption, Result
from mtsm.outputs.destinations import check_output
from mtsm.outputs.merge import merge
from mtsm.outputs.writer import CaptionStore, JobOptions, Merged, bare_caption
from mtsm.utils.paths import escaped_name, relative_path
from mtsm.utils.signals import uninterrupted
from mtsm.utils.user_files import ChangedError, replace_file, version_of

_SAVE_SECONDS = 30  # About the most that a killed job loses.
_WORK_A_SAVE = 20  # A large file is saved less often, so that saving stays a twentieth of the time.

logger = logging.getLogger(__name__)


@dataclasses.dataclass(slots=True)
class Change:
    """What a job has for one image.

    Attributes:
        written: The image's name in the file.
        before: What the file held when the job began.
        text, entry: The new text, and its rows or its card. An error has only an entry.
    """

    name: str
    before: StoredCaption
    written: str = ""
    offers: list[StoredCaption] = dataclasses.field(default_factory=list)
    text: str = ""
    entry: Any = None


class MergedFile(CaptionStore):
    """Each save reads the file again. It stays as it is until an image has new words.

    Attributes:
        folder: The file's own, which its names are relative to.
        changes: By `key`. All are merged anew at each save, since an editor may have saved an
            older copy over them.
    """

    def __init__(self, path: Path, options: JobOptions) -> None:
        super().__init__(path, options)
        check_output(path)
        self.folder, self.changes = path.resolve().parent, dict[str, Change]()
        self._real = functools.lru_cache(maxsize=4096)(os.path.realpath)
        self._has_news, self._due = False, time.monotonic() + _SAVE_SECONDS

    def stored_before(self, name: str) -> StoredCaption:
        """Return what the file held for an image when the job began."""
        raise NotImplementedError

    def entry(self, name: str, written: str, result: Result, author: Author) -> Any:
        """Return what `merged` needs of a result. `written` is the image's name in the file."""
        raise NotImplementedError

    def merged(self) -> Iterable[str]:
        """Return the file's text in parts, as it is now and with each of `changes` replayed."""
        raise NotImplementedError

    def replay(self, change: Change, stored: StoredCaption) -> tuple[StoredCaption, bool]:
        """Return what the file should hold in place of `stored`, and whether it takes the entry."""
        has_changed, merged = stored.text != change.before.text, stored
        for new in change.offers:
            merged = merge(merged, new, self.options.overwrite.since_start(has_changed))
        # A text that comes out the same takes its new score only at the first save.
        is_kept = merged.text == stored.text != "" and (has_changed or not self.options.overwrite)
        return merged, change.entry is not None and merged.says(change.text) and not is_kept

    def written_name(self, name: str) -> str:
        """Return what the file calls an image."""
        return escaped_name(relative_path(name, self.folder))

    def key(self, name: str | Path) -> str:
        """Return one text for every way of naming a file."""
        folder, base = os.path.split(str(name).replace("\0", ""))
        return unicodedata.normalize("NFC", escaped_name(f"{self._real(folder)}/{base}"))

    def read(self, name: str) -> Iterator[StoredCaption]:
        yield self.replay(change := self._change(name), change.before)[0]

    def offer(self, name: str, new: StoredCaption, details: Caption | None = None) -> Merged:
        before, _ = self.replay(change := self._change(name), change.before)
        after = merge(before, self.held(new), self.options.overwrite)
        takes_text = new.text and after.says(new.text)
        needs_entry = takes_text and (self.options.overwrite or not before.says(new.text))
        if after == before and not needs_entry:
            return Merged(before, after)
        change.written = self.written_name(name)
        if needs_entry:
            result = details or bare_caption(new.text)
            change.text = new.text
            change.entry = self.entry(name, change.written, result, after.author)
        change.offers.append(self.held(new))
        self.changes[self.key(name)], self._has_news = change, True
        self._save_if_due()
        return Merged(before, after)

    def add(self, name: str, result: Result) -> bool:
        if isinstance(result, ImageError) and not (change := self._change(name)).text:
            change.written = written = self.written_name(name)
            error = ImageError(str(result).replace(name, written))
            change.entry = self.entry(name, written, error, Author())
            self.changes[self.key(name)] = change
        return super().add(name, result)

    def finish(self) -> None:
        if not self._has_news:
            return None
        with uninterrupted(), _locked(self.folder):
            while True:
                with contextlib.suppress(ChangedError):  # An editor takes no lock.
                    check_output(self.path)
                    version = version_of(self.path)
                    return replace_file(self.path, map(str.encode, self.merged()), version)

    def _change(self, name: str) -> Change:
        return self.changes.get(self.key(name)) or Change(name, self.stored_before(name))

    def _save_if_due(self) -> None:
        if (started := time.monotonic()) > self._due:
            try:
                self.finish()
            except (MtsmError, OSError) as error:  # An editor may be half-way through saving it.
                logger.warning("%s mtsm tries again later.", error)
            ended = time.monotonic()
            self._due = ended + max(_SAVE_SECONDS, _WORK_A_SAVE * (ended - started))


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
