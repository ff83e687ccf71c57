"""A text or JSON file beside each image."""

import collections
import logging
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from mtsm.datasets.cleaning import split_into_captions, texts_in
from mtsm.datasets.dataset import Record
from mtsm.datasets.formats.json_files import read_json
from mtsm.datasets.reading import read_text, without_blanks
from mtsm.errors import DatasetError
from mtsm.images.finding import IMAGE_SUFFIXES, is_image_file, walk_files

TEXT_SUFFIXES = (".caption", ".txt")  # Beside a `.caption`, a `.txt` usually has tags.
SUFFIXES = (*TEXT_SUFFIXES, ".json")

# As in `dog.jpg.supplemental-metadata.json`, which Google Takeout may cut short, and `dog.jpg(1)`.
_TAKEOUT = re.compile(r"(?s)(.+)(\.\w{3,4})(?:\.s[a-z-]*|\.)?(\(\d+\))?")

logger = logging.getLogger(__name__)


def pair_up(
    paths: Iterable[Path], suffixes: Sequence[str] = TEXT_SUFFIXES
) -> dict[Path, list[Path]]:
    """Return the sidecars of each image that has any, such as `dog.jpg.txt` and then `dog.txt`."""
    paths, by_name = list(paths), collections.defaultdict(list)
    sidecars = [path for path in paths if path.suffix.lower() in suffixes]
    for path in sorted(sidecars, key=lambda path: suffixes.index(path.suffix.lower())):
        parts = path.suffix.lower() == ".json" and _TAKEOUT.fullmatch(path.stem)
        is_takeout = parts and parts[2].lower() in IMAGE_SUFFIXES
        name = f"{parts[1]}{parts[3] or ''}{parts[2]}" if parts and is_takeout else path.stem
        by_name[path.parent, name].append(path)
    pairs = {}
    for path in paths if by_name else ():
        names = dict.fromkeys([path.name, path.stem])
        found = [one for name in names for one in by_name.get((path.parent, name), ())]
        if found and path.suffix.lower() not in SUFFIXES and is_image_file(path):
            pairs[path] = sorted(found, key=lambda one: one.suffix.lower() == ".json")
    return pairs


def captions_in(paths: Iterable[Path], encoding: str | None) -> tuple[Path | None, tuple[str, ...]]:
    """Return the first of an image's sidecars that has captions, and those."""
    for path in paths:
        if path.suffix.lower() != ".json":
            texts = split_into_captions(read_text(path, encoding))
        else:
            try:
                texts = texts_in(read_json(path, encoding))
            except DatasetError as error:  # It need not be about captions at all.
                logger.warning("%s It is passed over.", error)
                continue
        if captions := without_blanks(texts):
            return path, captions
    return None, ()


def read(folder: Path, encoding: str | None) -> list[Record]:
    """Return a record for each image under `folder` that has a text file, or a caption in JSON."""
    paths = list(walk_files(folder))
    pairs, records, used = pair_up(paths, SUFFIXES), {}, set()
    for image, sidecars in pairs.items():
        sidecar, captions = captions_in(sidecars, encoding)
        used.add(sidecar)
        if captions or sidecars[0].suffix.lower() in TEXT_SUFFIXES:
            name = image.relative_to(folder).as_posix()
            records[image] = Record(name, name, None, captions, location=str(image))
    uncaptioned = [x for x in paths if x.suffix.lower() in IMAGE_SUFFIXES and x not in records]
    others = (path for sidecars in pairs.values() for path in sidecars[1:] if path not in used)
    for found, problem in (
        (uncaptioned, "Images with no .txt beside them"),
        ([path for path in others if captions_in([path], encoding)[1]], "Second sidecars"),
    ):
        if records and found:
            logger.warning("%s, which are passed over: %d, from %s.", problem, len(found), found[0])
    return list(records.values())
