"""Files that lie in a folder of photos and look like its captions, but were not meant as them."""

import dataclasses
import logging
import re
from pathlib import Path

from mtsm.datasets.caption_file import CaptionFile
from mtsm.datasets.formats import described
from mtsm.datasets.read_options import ReadOptions
from mtsm.datasets.tables.columns import NoCaptionsError
from mtsm.datasets.tables.language import is_mostly
from mtsm.datasets.tables.table import SAMPLE_ROWS, is_caption_name
from mtsm.errors import DatasetError
from mtsm.images.metadata import takeout

_LARGEST_STRAY = 1000  # Images. A file that captions more is the data set.

logger = logging.getLogger(__name__)


def without_unreviewed(file: CaptionFile) -> CaptionFile:
    """A table that a job left among the photos is not a choice to train on the model's words."""
    if not (count := sum(len(record.unreviewed) for record in file.records)):
        return file
    kept = (x for x in file.records if x.reviewed or not x.unreviewed)
    records = [dataclasses.replace(x, captions=x.reviewed, unreviewed=()) for x in kept]
    hint = "To train on them all the same, name the file."
    if not any(record.captions for record in records):
        raise NoCaptionsError(f"Nobody has reviewed the model's captions in {file.path}. {hint}")
    logger.warning(
        "A model's unreviewed captions in %s are left out: %d. %s", file.path, count, hint
    )
    return file._replace(records=records, is_from_job=True)


def are_photos_the_data(
    folder: Path, files: list[CaptionFile], errors: dict[Path, DatasetError], options: ReadOptions
) -> bool:
    """Say whether the photos' descriptions come before the caption files, which are then strays."""
    is_broken = any(
        path.suffix.lower() != ".txt" and not isinstance(error, NoCaptionsError)
        for path, error in errors.items()
    )
    if not files and not is_broken:
        return True
    records = [record for file in files if has_prose(file) for record in file.records]
    records = [record for record in records if record.reviewed]
    if options.for_tables or len(records) > _LARGEST_STRAY or any(x.split for x in records):
        return False
    captioned = len({x.name for x in records if x.location or options.names_a_file(x.name)})
    # A file needs half as many captions as the photos have, or more if it does not name them.
    needed = captioned * (2 if all(map(names_captions, files)) else 1)
    if any(file.first_sidecar and takeout.read(file.first_sidecar) for file in files):
        needed = 0  # The descriptions include Takeout's, and know which of them mtsm wrote.
    found, photos = described.count(folder, needed, with_drafts=captioned > 0)
    if not found or found < (needed if files else photos / 2):
        return False
    tables = (file.path for file in files if file.columns and not file.is_from_job)
    if captioned and (meant := [x for x in tables if re.match("(?i)caption|metadata", x.name)]):
        logger.warning("%s is read, and not the photos' own descriptions.", meant[0])
        return False
    return True


def names_captions(file: CaptionFile) -> bool:
    """Say whether its format, or a column's title, marks its texts as captions."""
    return not file.columns or any(map(is_caption_name, file.columns["captions"].split(", ")))


def has_prose(file: CaptionFile) -> bool:
    """Say whether its captions are named so, or are more than labels such as "Side view"."""
    if names_captions(file):
        return True
    texts = [text for record in file.records[:SAMPLE_ROWS] for text in record.captions]
    return is_mostly(lambda text: text.count(" ") > 1 or not text.isascii(), texts)
