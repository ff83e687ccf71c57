"""Captioning a library of photos: which files to do, which to skip, and the count at the end."""

import collections
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from mtsm.datasets.sidecars import TEXT_SUFFIXES
from mtsm.errors import ImageError, NoRoomError
from mtsm.images.loading import is_image_file, walk_files
from mtsm.models.caption import Result
from mtsm.report.collecting import Collector
from mtsm.report.sidecars import Sidecars
from mtsm.utils.files import one_line
from mtsm.utils.progress import progress_bar

Entry = tuple[str, ImageError | None]  # An image's name, or a folder's and why it is of no use.

logger = logging.getLogger(__name__)


class Job:
    """The images at and under some paths, less those that are done already."""

    def __init__(
        self, paths: Sequence[str], collect: Collector, write_sidecars: bool, skip_existing: bool
    ) -> None:
        self.collect, self.write_sidecars = collect, write_sidecars
        self._sidecars, self._kept_sidecars = Sidecars(), 0
        self._other_files: collections.Counter[str] = collections.Counter()
        found = [entry for path in paths for entry in self._list(path)]
        self.entries = [x for x in found if x[1] or not (skip_existing and self._is_done(x[0]))]
        self.skipped = len(found) - len(self.entries)
        # One photo needs neither a progress bar nor a count.
        self._is_one_photo = len(paths) == 1 and self.entries == [(paths[0], None)]

    def run(
        self,
        caption_each: Callable[[Iterable[str]], Iterator[Result]],
        show: Callable[[str, Result], None],
        progress: bool,
    ) -> None:
        """Caption each image, and pass its result to the collector and to `show`."""
        results = caption_each(name for name, error in self.entries if error is None)
        has_bar = progress and not self._is_one_photo
        try:
            with progress_bar(len(self.entries), "Captioning", "image", has_bar) as bar:
                for name, error in self.entries:
                    result = self._with_sidecar(name, error or next(results))
                    self.collect(name, result)
                    with bar.external_write_mode():
                        show(name, result)
                    bar.update()
        finally:
            self._log_counts()

    def _list(self, path: str) -> list[Entry]:
        if not os.path.isdir(path):  # noqa: PTH112 (Path raises for a name that is too long.)
            return [(path, None)]
        entries: list[Entry] = []
        for file in walk_files(Path(path)):
            if is_image_file(file):
                entries.append((str(file), None))
            elif file.suffix.lower() not in TEXT_SUFFIXES and not self.collect.writes(file):
                self._other_files[file.suffix.lower() or "without a suffix"] += 1
        return entries or [(path, ImageError(f"{path} has no images in it."))]

    def _is_done(self, name: str) -> bool:
        table = self.collect.table
        return self._sidecars.exists(Path(name)) or bool(table and table.has_caption(name))

    def _with_sidecar(self, name: str, result: Result) -> Result:
        if not self.write_sidecars or isinstance(result, ImageError):
            return result
        try:
            self._kept_sidecars += not self._sidecars.write(Path(name), result.text)
        except NoRoomError:
            raise
        except OSError as error:
            return ImageError(f"The sidecar of {name} cannot be written: {error.strerror}.")
        return result

    def _log_counts(self) -> None:
        if others := self._other_files.most_common():
            counts = ", ".join(f"{count:,} {suffix}" for suffix, count in others)
            logger.warning("Files in formats that mtsm does not read: %s.", one_line(counts))
        if self._kept_sidecars:
            logger.warning("Sidecars that were there already, and stay: %d.", self._kept_sidecars)
        if not self._is_one_photo:
            tally = self.collect.captioned, self.skipped, self.collect.failed
            logger.info("{:,} captioned, {:,} skipped, {:,} failed.".format(*tally))
