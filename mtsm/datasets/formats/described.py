"""Photos whose captions are in their metadata."""

import contextlib
import logging
from pathlib import Path

from mtsm.datasets.dataset import Record
from mtsm.errors import DatasetError, ImageError
from mtsm.images.finding import is_photo, walk_files, without_raw_twins
from mtsm.images.metadata.library import Library
from mtsm.images.metadata.tool import is_installed

logger = logging.getLogger(__name__)


def read(folder: Path) -> list[Record]:
    """Return a record for each photo under `folder` that a person has described."""
    photos = without_raw_twins(list(filter(is_photo, walk_files(folder))))
    if not (photos and is_installed()):
        return []
    records, drafts = [], 0
    with contextlib.closing(Library()) as library:
        for photo in photos:
            try:
                found = [one for _, one in library.descriptions(photo)]
            except ImageError as error:
                logger.warning("%s It is passed over.", error)
                continue
            if text := next((one.text for one in found if not one.model), None):
                name = photo.relative_to(folder).as_posix()
                records.append(Record(name, name, None, (text,), location=str(photo)))
            drafts += bool(found and not text)
    if drafts and not records:
        raise DatasetError(
            f"mtsm wrote all {drafts:,} descriptions in {folder}, and no one has reviewed them. "
            "Review some with `mtsm caption --check --html`, and then `mtsm apply` the table."
        )
    undescribed = len(photos) - len(records) - drafts
    for count, what in (drafts, "mtsm's own, unreviewed text"), (undescribed, "no description"):
        if records and count:
            logger.warning("Photos with %s, which are left out: %d.", what, count)
    return records
