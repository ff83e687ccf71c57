"""Collect captions as they arrive, to write a gallery and a CSV file."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Iterator
from pathlib import Path

from mtsm.errors import ImageError, SettingsError
from mtsm.models.caption import Result
from mtsm.report.outputs import PAGE_MARK, TABLE_MARK, check_output
from mtsm.report.spreadsheet import CaptionTable
from mtsm.utils.signals import uninterrupted

_LARGE_GALLERY = 2000
_SAVE_SECONDS = 30  # The most that a killed job loses.

logger = logging.getLogger(__name__)


class Collector:
    """Takes each image's result. The files stay as they were until an image has a caption.

    Args:
        continues: Whether the table keeps its rows, whoever saved it last.
        is_checked: Whether results have a `match`. The gallery is then the review page.
        with_candidates: Whether the table has a row for each candidate.
    """

    def __init__(
        self,
        html: Path | None,
        csv: Path | None,
        continues: bool,
        is_checked: bool,
        with_candidates: bool,
    ) -> None:
        if html and csv and html.resolve() == csv.resolve():
            raise SettingsError(f"{html} cannot be both the gallery and the table. Name two files.")
        for out, mark in (html, PAGE_MARK), (csv, b"" if continues else TABLE_MARK):
            if out:
                check_output(out, mark)
        self.html, self.table = html, CaptionTable(csv, is_checked) if csv else None
        self._is_checked, self._with_candidates = is_checked, with_candidates
        if self.table:
            self.table.read()
        self.captioned = self.failed = 0
        self._cards: list[tuple[str, Result]] = []
        self._saved_at = time.monotonic()

    def __call__(self, name: str, result: Result) -> None:
        self.failed += isinstance(result, ImageError)
        self.captioned += not isinstance(result, ImageError)
        if self.html:
            self._cards.append((name, _without_features(result)))
            if len(self._cards) == _LARGE_GALLERY and not self._is_checked:
                logger.warning("A gallery takes 50 kB an image, so %s may be slow.", self.html)
        if self.table:
            self.table.add(name, result, self._with_candidates)
            if self.captioned and time.monotonic() > self._saved_at + _SAVE_SECONDS:
                self.table.write(keep_earlier=True)
                self._saved_at = time.monotonic()

    def writes(self, path: Path) -> bool:
        """Say whether the file is the gallery or the table."""
        outputs = self.html, self.table.path if self.table else None
        return any(
            out and out.name == path.name and out.resolve() == path.resolve() for out in outputs
        )

    def write(self, keep_earlier: bool) -> None:
        """Write the table and the gallery."""
        if self.captioned and self.table:
            with uninterrupted():
                self.table.write(keep_earlier)
        if self.captioned and self.html:
            # Jinja2 would slow every start.
            from mtsm.report.gallery import write_gallery
            from mtsm.report.review import write_review

            (write_review if self._is_checked else write_gallery)(self._cards, self.html)


@contextlib.contextmanager
def collecting(
    html: Path | None,
    csv: Path | None,
    continues: bool = False,
    is_checked: bool = False,
    with_candidates: bool = True,
) -> Iterator[Collector]:
    """Yield a collector. Only a job that ends with no failure drops a table's earlier rows."""
    collector = Collector(html, csv, continues, is_checked, with_candidates)
    is_whole = False
    try:
        yield collector
        is_whole = not collector.failed
    finally:
        collector.write(keep_earlier=continues or not is_whole)


def _without_features(result: Result) -> Result:
    """Drop what no file needs: a large folder's features would fill the memory."""
    if isinstance(result, ImageError):
        return ImageError(str(result))  # Its traceback holds the file's bytes.
    regions = dataclasses.replace(result.regions, features=result.regions.features[:, :0].copy())
    return dataclasses.replace(result, regions=regions)
