"""Captioning a library of photos: which files to do, which to skip, and the count at the end."""

import collections
import contextlib
import itertools
import logging
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mtsm.datasets.formats.sidecars import TEXT_SUFFIXES
from mtsm.errors import ImageError, SettingsError
from mtsm.images.finding import EXTRA_SUFFIXES, is_photo, walk_files
from mtsm.images.stems import without_raw_twins
from mtsm.inference.caption import Result
from mtsm.inference.captioner import ImageCaptioner
from mtsm.outputs.sharing import share
from mtsm.outputs.sidecars import Sidecars
from mtsm.outputs.writer import CaptionStore, JobOptions, Writer
from mtsm.settings.seams import WRITERS, resolve
from mtsm.utils.files import is_file, one_line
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
    """Captions the images at and under some paths, and feeds the writers and the printer."""

    def __init__(
        self, paths: Sequence[str], writers: list[Writer], printer: Writer, options: JobOptions
    ) -> None:
        if options.overwrite and options.skip_existing:
            raise SettingsError("Give either --overwrite or --skip-existing, not both.")
        self.writers, self.printer, self.options = writers, printer, options
        self.captioned = self.skipped = self.failed = self.kept = 0
        self._own_files = {writer.path.resolve() for writer in writers if writer.path}
        self._other_files: collections.Counter[str] = collections.Counter()
        self.entries = [entry for path in paths for entry in self._list(path)]
        # One photo needs neither a progress bar nor a count.
        self._is_one_photo = len(paths) == 1 and self.entries == [(paths[0], None)]

    def run(
        self,
        captioner: ImageCaptioner[Any],
        progress: bool,
        changes: dict[str, Any],
        **options: Any,
    ) -> None:
        """Caption with these `decode` changes and other options of `caption`."""
        runtime = captioner.runtime
        decoding = runtime.request(**changes).decoding
        for writer in self.writers:
            wanted = writer.wanted_options(decoding).items()
            changes = changes | {k: x for k, x in wanted if k in {*runtime.options, "attention"}}
        with contextlib.ExitStack() as stack:
            stack.callback(self._log_counts)
            for writer in self.writers:  # One's failure must not keep the others from finishing.
                stack.callback(writer.finish)
            entries = self.entries
            if self.options.skip_existing:
                entries = self._not_done(bool(options.get("keywords")))
            names = [name for name, error in entries if not error]
            runtime.total_images = len(names)
            # The first image goes alone, so that its caption does not wait for a batch.
            options |= changes | {"check": self.options.check}
            parts = [captioner.caption_each(part, **options) for part in (names[:1], names[1:])]
            results = itertools.chain(*parts)
            first = next((index + 1 for index, entry in enumerate(entries) if not entry[1]), 0)
            for name, error in entries[:first]:
                self._report(name, self._write(name, error or next(results)))
            # Only now, so that its estimate leaves out the loading.
            has_bar = progress and len(entries) > first
            bar = progress_bar(len(entries), "Captioning", "image", has_bar, first)
            runtime.on_progress = stack.enter_context(bar).update
            for done, (name, error) in enumerate(entries[first:], first + 1):
                result = self._write(name, error or next(results))
                # A log file would keep each redrawn bar.
                with bar.external_write_mode() if sys.stderr.isatty() else contextlib.nullcontext():
                    self._report(name, result)
                bar.update(max(done - bar.n, 0))

    def _report(self, name: str, result: Result) -> None:
        self.printer.add(name, result)
        self.failed += isinstance(result, ImageError)
        self.captioned += not isinstance(result, ImageError)

    def _not_done(self, wants_keywords: bool) -> list[Entry]:
        """Give the words that one output has to the others, and return the images left."""
        stores = [writer for writer in self.writers if isinstance(writer, CaptionStore)]
        left, sidecars = [], Sidecars(None, self.options)
        for name, error in self.entries:
            try:
                if error:
                    is_done = False
                elif self.writers:
                    is_done = share(name, stores, wants_keywords, self.options)
                else:
                    is_done = bool(next(sidecars.read(name)).text)
            except ImageError as fault:
                error, is_done = fault, False
            self.skipped += is_done
            if not is_done:
                left.append((name, error))
        return left

    def _write(self, name: str, result: Result) -> Result:
        """Give a result to the writers, and return it, or why one could not take it."""
        outcome, is_kept = result, False
        for writer in self.writers:
            try:
                is_kept |= bool(writer.add(name, result))
            except ImageError as error:
                outcome = error
        self.kept += is_kept and not self.options.skip_existing
        return outcome

    def _list(self, path: str) -> list[Entry]:
        if not os.path.isdir(path):  # noqa: PTH112 (Path raises for a name that is too long.)
            return [] if self.options.exclusion(Path(path)) else [(path, None)]
        entries: list[Entry] = []

        def unreadable(error: OSError) -> None:
            message = f"{error.filename} cannot be read: {error.strerror}."
            entries.append((str(error.filename), ImageError(message)))

        for file in without_raw_twins(
            list(walk_files(Path(path), unreadable, self.options.exclusion))
        ):
            if is_photo(file):
                entries.append((str(file), None))
            elif (
                file.suffix.lower() not in (*TEXT_SUFFIXES, ".xmp")
                and file.resolve() not in self._own_files
            ):
                kind = file.suffix.lower() or "without a suffix"
                self._other_files[kind if is_file(file) else "special"] += 1
        return entries or [(path, ImageError(f"{path} has no images in it."))]

    def _log_counts(self) -> None:
        if others := self._other_files.most_common():
            counts = ", ".join(f"{count:,} {suffix}" for suffix, count in others)
            logger.warning("Files in formats that mtsm does not read: %s.", one_line(counts))
        if EXTRA_SUFFIXES & self._other_files.keys():
            logger.warning('For raw files and JPEG XL: pip install ".[raw]" in a clone.')
        if self.kept:
            logger.warning(
                "Images that had a caption already, which is kept: %s. --overwrite replaces them, "
                "and --skip-existing saves the time.",
                f"{self.kept:,}",
            )
        if not self._is_one_photo or self.skipped:
            tally = self.captioned, self.skipped, self.failed
            logger.info("{:,} captioned, {:,} skipped, {:,} failed.".format(*tally))
