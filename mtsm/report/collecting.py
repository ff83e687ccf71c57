"""Collect captions as they arrive, to write a gallery and a CSV file."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Iterator
from pathlib import Path

from mtsm.errors import ImageError, SettingsError
from mtsm.models.caption import Result
from mtsm.report.outputs import PAGE_MARK, TABLE_MARK, check_output
from mtsm.report.spreadsheet import write_csv

_LARGE_GALLERY = 2000

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def collecting(html: Path | None, csv: Path | None) -> Iterator[Callable[[str, Result], None]]:
    """Yield a function that takes each result. The files are written even after a failure."""
    if html and csv and html.resolve() == csv.resolve():
        raise SettingsError(f"{html} cannot be both the gallery and the table. Name two files.")
    for out, mark in (html, PAGE_MARK), (csv, TABLE_MARK):
        if out:
            check_output(out, mark)
    kept: list[tuple[str, Result]] = []

    def collect(name: str, result: Result) -> None:
        if html or csv:
            kept.append((name, _without_features(result)))
        if html and len(kept) == _LARGE_GALLERY:
            logger.warning("A gallery takes 50 kB an image, so %s may be slow to open.", html)

    try:
        yield collect
    finally:
        if kept and csv:
            write_csv(kept, csv)
        if kept and html:
            from mtsm.report.gallery import write_gallery  # Jinja2 would slow every start.

            write_gallery(kept, html)


def _without_features(result: Result) -> Result:
    """Drop what no file needs: a large folder's features would fill the memory."""
    if isinstance(result, ImageError):
        return ImageError(str(result))  # Its traceback holds the file's bytes.
    regions = dataclasses.replace(result.regions, features=result.regions.features[:, :0].copy())
    return dataclasses.replace(result, regions=regions)
