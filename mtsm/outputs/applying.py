"""Writing a table's captions beside or into their photos, with no model."""

import contextlib
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from mtsm.errors import DatasetError, ImageError
from mtsm.inference.caption import Caption
from mtsm.outputs.table import Listed, read_captions
from mtsm.outputs.writer import Writer
from mtsm.utils.files import is_file
from mtsm.utils.progress import progress_bar

logger = logging.getLogger(__name__)


class Tally(NamedTuple):
    """Images whose caption is in every output now, that kept another, and that failed."""

    written: int
    kept: int
    failed: int


def apply_table(
    table: Path, writers: Sequence[Writer], on_error: Callable[[ImageError], object], progress: bool
) -> Tally:
    """Give each image of the table its caption in every output."""
    kept = failed = 0
    with contextlib.ExitStack() as stack:
        for writer in writers:
            stack.callback(writer.finish)
        if not (rows := read_captions(table)):
            raise DatasetError(f"{table} has no captions.")
        bar = stack.enter_context(progress_bar(len(rows), "Writing", "image", progress))
        for row in rows:
            try:
                if not is_file(row.path):
                    raise ImageError(
                        f"{row.path} does not exist. Names start from the table's folder."
                    )
                # Before any is written: a correction is told by what it differs from.
                drafts = [writer.draft_of(str(row.path)) for writer in writers]
                taken = [
                    _offer(one, row, draft) for one, draft in zip(writers, drafts, strict=True)
                ]
                kept += not all(taken)
            except ImageError as error:
                on_error(error)
                failed += 1
            bar.update()
    if kept:
        logger.warning(
            "Images with a person's text, which is kept: %d. --overwrite replaces it.", kept
        )
    return Tally(len(rows) - kept - failed, kept, failed)


def _offer(writer: Writer, row: Listed, draft: str | None) -> bool:
    name, caption = str(row.path), row.caption
    is_reviewed = row.is_reviewed or draft not in (None, caption.text)
    there: Caption | None = writer.caption_of(name)
    is_there = there is not None and there.text.split() == caption.text.split()
    if is_there and not (draft and is_reviewed):
        writer.add_keywords(name, caption)
    elif there is None or draft or writer.options.overwrite:
        (writer.add_reviewed if is_reviewed else writer.add)(name, caption)
    else:
        writer.add_keywords(name, caption)
        return False
    return True
