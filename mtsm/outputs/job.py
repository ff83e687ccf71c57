"""Captioning a library of photos: which files to do, which to skip, and the count at the end."""

import collections
import contextlib
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mtsm.datasets.formats.sidecars import TEXT_SUFFIXES
from mtsm.errors import ImageError, SettingsError
from mtsm.images.loading import is_image_file, walk_files
from mtsm.inference.caption import Result
from mtsm.inference.captioner import ImageCaptioner
from mtsm.outputs.sidecars import Sidecars
from mtsm.outputs.writer import JobOptions, Writer
from mtsm.settings.seams import WRITERS, resolve
from mtsm.utils.files import one_line
from mtsm.utils.progress import progress_bar

Entry = tuple[str, ImageError | None]  # An image's name, or a folder's and why it is of no use.

logger = logging.getLogger(__name__)


def open_writers(chosen: Mapping[str, Path | bool | None], options: JobOptions) -> list[Writer]:
    """Return the writers that have a file, or True, under their name in `WRITERS`."""
    files = [path.resolve() for path in chosen.values() if isinstance(path, Path)]
    if twice := [path for path in files if files.count(path) > 1]:
        raise SettingsError(f"{twice[0]} cannot be two outputs. Name two files.")
    return [
        resolve((options.check and entry.after_check) or entry.writer)(
            chosen[name] if entry.takes_file else None, options
        )
        for name, entry in WRITERS.built_in.items()
        if chosen.get(name)
    ]


class Job:
    """The images at and under some paths, less those that are done already."""

    def __init__(self, paths: Sequence[str], writers: list[Writer], options: JobOptions) -> None:
        self.writers, self.options = writers, options
        self.captioned = self.failed = 0
        self._own_files = {writer.path.resolve() for writer in writers if writer.path}
        self._other_files: collections.Counter[str] = collections.Counter()
        found = [entry for path in paths for entry in self._list(path)]
        holders = [*writers, Sidecars(None, options)] if options.skip_existing else []
        self.entries = [x for x in found if x[1] or not any(w.has_caption(x[0]) for w in holders)]
        self.skipped = len(found) - len(self.entries)
        # One photo needs neither a progress bar nor a count.
        self._is_one_photo = len(paths) == 1 and self.entries == [(paths[0], None)]

    def run(
        self,
        captioner: ImageCaptioner[Any],
        progress: bool,
        changes: dict[str, Any],
        **options: Any,
    ) -> None:
        """Caption each image with `decode` changes and other options, and pass on its result."""
        names, runtime = [name for name, error in self.entries if not error], captioner.runtime
        decoding = runtime.decoding.changed(**changes)
        for writer in self.writers:
            wishes = writer.wishes(decoding).items()
            changes = changes | {
                name: x for name, x in wishes if name in {*runtime.options, "attention"}
            }
        runtime.total_images = len(names)
        results = captioner.caption_each(names, check=self.options.check, **options, **changes)
        with contextlib.ExitStack() as stack:
            stack.callback(self._log_counts)
            for writer in self.writers:  # One's failure must not keep the others from finishing.
                stack.callback(self._finish, writer)
            has_bar = progress and not self._is_one_photo
            with progress_bar(len(self.entries), "Captioning", "image", has_bar) as bar:
                for name, error in self.entries:
                    result = error or next(results)
                    with bar.external_write_mode():
                        self._write(name, result)
                    bar.update()

    def _finish(self, writer: Writer) -> None:
        writer.finish(is_whole=self.captioned == len(self.entries))

    def _write(self, name: str, result: Result) -> None:
        for writer in self.writers:
            try:
                writer.add(name, result)
            except ImageError as error:
                result = error
        self.failed += isinstance(result, ImageError)
        self.captioned += not isinstance(result, ImageError)

    def _list(self, path: str) -> list[Entry]:
        if not os.path.isdir(path):  # noqa: PTH112 (Path raises for a name that is too long.)
            return [(path, None)]
        entries: list[Entry] = []
        for file in walk_files(Path(path)):
            if is_image_file(file):
                entries.append((str(file), None))
            elif file.suffix.lower() not in TEXT_SUFFIXES and file.resolve() not in self._own_files:
                self._other_files[file.suffix.lower() or "without a suffix"] += 1
        return entries or [(path, ImageError(f"{path} has no images in it."))]

    def _log_counts(self) -> None:
        if others := self._other_files.most_common():
            counts = ", ".join(f"{count:,} {suffix}" for suffix, count in others)
            logger.warning("Files in formats that mtsm does not read: %s.", one_line(counts))
        if not self._is_one_photo:
            tally = self.captioned, self.skipped, self.failed
            logger.info("{:,} captioned, {:,} skipped, {:,} failed.".format(*tally))
