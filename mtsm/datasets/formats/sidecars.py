"""A text file beside each image, with a caption on each line."""

import logging
from collections.abc import Iterable
from pathlib import Path

from mtsm.datasets.dataset import Record
from mtsm.datasets.reading import clean_captions, read_text
from mtsm.images.loading import IMAGE_SUFFIXES, is_image_file, walk_files

TEXT_SUFFIXES = (".txt", ".caption")

logger = logging.getLogger(__name__)


def pair_up(paths: Iterable[Path]) -> dict[Path, Path]:
    """Return the text file of each image that has one: `dog.jpg.txt`, or else `dog.txt`."""
    paths = list(paths)
    texts = {
        (path.parent, path.stem): path for path in paths if path.suffix.lower() in TEXT_SUFFIXES
    }
    pairs = {}
    for path in paths if texts else ():
        text = texts.get((path.parent, path.name)) or texts.get((path.parent, path.stem))
        if text and path.suffix.lower() not in TEXT_SUFFIXES and is_image_file(path):
            pairs[path] = text
    return pairs


def read(folder: Path, encoding: str | None) -> list[Record]:
    """Return a record for each image under `folder` that has a text file."""
    paths = list(walk_files(folder))
    pairs = pair_up(paths)
    uncaptioned = [
        path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES and path not in pairs
    ]
    if pairs and uncaptioned:
        logger.warning(
            "Images with no .txt beside them, which are passed over: %d, from %s.",
            *(len(uncaptioned), uncaptioned[0]),
        )
    records = []
    for image, text in pairs.items():
        name = image.relative_to(folder).as_posix()
        captions = clean_captions(read_text(text, encoding).split("\n"))
        records.append(Record(name, name, None, captions, location=str(image)))
    return records
