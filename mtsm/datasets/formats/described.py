"""Photos whose captions are in their metadata."""

import contextlib
import logging
import math
from collections.abc import Callable, Iterator
from pathlib import Path

from mtsm.datasets.dataset import Record
from mtsm.errors import DatasetError, ImageError
from mtsm.images.finding import EXTRA_SUFFIXES, IMAGE_SUFFIXES, is_photo, walk_files
from mtsm.images.metadata.library import Library
from mtsm.images.metadata.tool import is_installed
from mtsm.images.stems import without_raw_twins
from mtsm.images.stored_caption import StoredCaption, most_telling

_SAMPLE = 40

logger = logging.getLogger(__name__)


def count(folder: Path, at_least: int, *, with_drafts: bool) -> tuple[float, int]:
    """Return about how many photos have a description, and how many there are.

    It reads a sample, and none if there are not `at_least` photos.
    """
    photos = [x for x in walk_files(folder) if x.suffix.lower() in IMAGE_SUFFIXES | EXTRA_SUFFIXES]
    if len(photos) < max(at_least, 1) or not is_installed():
        return 0, len(photos)
    sample = photos[:: math.ceil(len(photos) / _SAMPLE)]
    texts = (one for _, one in _descriptions(sample, logger.debug))
    found = sum(one.is_for_training or (with_drafts and one.is_draft) for one in texts)
    return found * len(photos) / len(sample), len(photos)


def read(folder: Path) -> list[Record]:
    """Return a record for each photo under `folder` that a person has described."""
    photos = without_raw_twins(list(filter(is_photo, walk_files(folder))))
    if not (photos and is_installed()):
        return []
    records, drafts, doubtful = [], 0, []
    for photo, found in _descriptions(photos, logger.warning):
        if found.is_for_training:
            name = photo.relative_to(folder).as_posix()
            records.append(Record(name, name, None, (found.text,), location=str(photo)))
        elif found.is_protected:
            doubtful.append(f"{photo}: {found.text!r:.60}")
        drafts += found.is_draft
    if doubtful:
        logger.warning(
            "Descriptions that may not be a person's, or are in an unknown encoding, which are "
            "left out: %d, from %s.",
            *(len(doubtful), doubtful[0]),
        )
    if drafts and not records:
        raise DatasetError(
            f"mtsm wrote all {drafts:,} descriptions in {folder}, and no one has reviewed them. "
            "Review some with `mtsm caption --check --html`, and then `mtsm apply` the table."
        )
    undescribed = len(photos) - len(records) - drafts - len(doubtful)
    for number, what in (drafts, "mtsm's own, unreviewed text"), (undescribed, "no description"):
        if records and number:
            logger.warning("Photos with %s, which are left out: %d.", what, number)
    return records


def _descriptions(
    photos: list[Path], log: Callable[..., None]
) -> Iterator[tuple[Path, StoredCaption]]:
    with contextlib.closing(Library()) as library:
        for photo in photos:
            try:
                yield photo, most_telling(library.captions(photo))
            except ImageError as error:
                log("%s It is passed over.", error)
