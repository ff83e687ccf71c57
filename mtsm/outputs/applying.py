"""Writing a table's captions beside or into their photos, with no model."""

import contextlib
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from mtsm.errors import ImageError
from mtsm.images.stored_caption import StoredCaption
from mtsm.outputs.sidecars import Sidecars
from mtsm.outputs.writer import CaptionStore, JobOptions, Writer
from mtsm.utils.files import is_file
from mtsm.utils.progress import progress_bar

logger = logging.getLogger(__name__)


class Tally(NamedTuple):
    """Images whose caption is in every output now, that kept another, and that failed."""

    written: int
    kept: int
    failed: int


def apply_captions(
    captions: Mapping[Path, StoredCaption],
    writers: Sequence[Writer],
    on_error: Callable[[ImageError], object],
    progress: bool,
) -> Tally:
    """Offer each image's caption to every output."""
    kept = failed = 0
    stores = [writer for writer in writers if isinstance(writer, CaptionStore)]
    readers = [*stores, Sidecars(None, JobOptions())]  # A text may have been copied from there.
    with contextlib.ExitStack() as stack:
        for writer in writers:
            stack.callback(writer.finish)
        bar = stack.enter_context(progress_bar(len(captions), "Writing", "image", progress))
        for image, caption in captions.items():
            try:
                kept += not _apply(image, caption, stores, readers)
            except ImageError as error:
                on_error(error)
                failed += 1
            bar.update()
    if kept:
        logger.warning(
            "Images with a person's text, which is kept: %d. --overwrite replaces it.", kept
        )
    return Tally(len(captions) - kept - failed, kept, failed)


def _apply(
    image: Path, caption: StoredCaption, stores: list[CaptionStore], readers: list[CaptionStore]
) -> bool:
    if not is_file(image):
        raise ImageError(f"{image} does not exist. Names start from the table's folder.")
    new = caption.attributed(one for store in readers for one in store.read(str(image)))
    held = [store.offer(str(image), new).after for store in stores]
    return not new.text or all(one.says(new.text) for one in held)
