"""A text or JSON file beside each image."""

import collections
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from mtsm.datasets.caption_file import CaptionFile
from mtsm.datasets.cleaning import split_into_captions, texts_in
from mtsm.datasets.dataset import Record
from mtsm.datasets.formats.json_files import read_json
from mtsm.datasets.reading import read_text, without_blanks
from mtsm.errors import DatasetError
from mtsm.images.finding import IMAGE_SUFFIXES, is_image_file, walk_files
from mtsm.images.metadata import takeout
from mtsm.images.metadata.descriptions import described
from mtsm.images.stems import is_for_all
from mtsm.images.stored_caption import Author, StoredCaption
from mtsm.utils.user_files import read_attribute

TEXT_SUFFIXES = (".caption", ".txt")  # Beside a `.caption`, a `.txt` usually has tags.
SUFFIXES = (*TEXT_SUFFIXES, ".json")

RECORD_ATTRIBUTE = "user.mtsm.author"

_Captions = tuple[tuple[str, ...], bool]  # A file's, and whether a person wrote or approved them.

logger = logging.getLogger(__name__)


def pair_up(
    paths: Iterable[Path], suffixes: Sequence[str] = TEXT_SUFFIXES
) -> dict[Path, list[Path]]:
    """Return the sidecars of each image that has any, such as `dog.jpg.txt` and then `dog.txt`."""
    paths = list(paths)
    by_name = collections.defaultdict[tuple[Path, object], list[Path]](list)
    sidecars = [path for path in paths if path.suffix.lower() in suffixes]
    for path in sorted(sidecars, key=lambda path: suffixes.index(path.suffix.lower())):
        by_name[path.parent, path.stem].append(path)
        if path.suffix.lower() == ".json":
            by_name[path.parent, takeout.key_of_json(path)].append(path)
    pairs = {}
    for path in paths if by_name else ():
        if path.suffix.lower() in SUFFIXES:
            continue
        names = [path.name, path.stem, *takeout.keys_of_photo(path)]
        found = dict.fromkeys(x for name in names for x in by_name.get((path.parent, name), ()))
        if found and is_image_file(path):
            pairs[path] = sorted(found, key=lambda one: one.suffix.lower() == ".json")
    return pairs


def author_of(path: Path) -> Author:
    """Return the record that a text file has as an extended attribute."""
    return Author.parse(read_attribute(path, RECORD_ATTRIBUTE).decode(errors="replace"))


def read(folder: Path, encoding: str | None) -> CaptionFile | None:
    """Return a record for each image under `folder` that has a text file, or a caption in JSON."""
    paths = list(walk_files(folder))
    pairs, records, used = _unshared(pair_up(paths, SUFFIXES)), {}, set()
    for image, sidecars in pairs.items():
        sidecar, (captions, is_reviewed) = _first_with_captions(sidecars, encoding)
        used.add(sidecar)
        if captions or sidecars[0].suffix.lower() in TEXT_SUFFIXES:
            name, unreviewed = image.relative_to(folder).as_posix(), () if is_reviewed else captions
            records[image] = Record(
                name, name, None, captions, location=str(image), unreviewed=unreviewed
            )
    uncaptioned = [x for x in paths if x.suffix.lower() in IMAGE_SUFFIXES and x not in records]
    others = (path for sidecars in pairs.values() for path in sidecars[1:] if path not in used)
    passed_over = {
        "Images with no .txt beside them": uncaptioned,
        "Second sidecars": [path for path in others if _captions_in(path, encoding)[0]],
    }
    warnings = tuple(
        f"{problem}, which are passed over: {len(found)}, from {found[0]}."
        for problem, found in passed_over.items()
        if found
    )
    if not records:
        return None
    example = pairs[next(iter(records))][0]
    return CaptionFile(folder, "text files", [*records.values()], {}, example, warnings)


def _unshared(pairs: dict[Path, list[Path]]) -> dict[Path, list[Path]]:
    """Leave out each sidecar that could be either of two different pictures'."""
    images = collections.defaultdict(list)
    for image, sidecars in pairs.items():
        for path in sidecars:
            images[path].append(image)
    shared = {path for path, own in images.items() if len(own) > 1 and not is_for_all(path, own)}
    kept = {image: [x for x in sidecars if x not in shared] for image, sidecars in pairs.items()}
    return {image: sidecars for image, sidecars in kept.items() if sidecars}


def _first_with_captions(paths: list[Path], encoding: str | None) -> tuple[Path | None, _Captions]:
    found = ((path, _captions_in(path, encoding)) for path in paths)
    return next((one for one in found if one[1][0]), (None, ((), True)))


def _captions_in(path: Path, encoding: str | None) -> _Captions:
    if path.suffix.lower() != ".json":
        stored = StoredCaption(text := read_text(path, encoding), author=author_of(path))
        return without_blanks(split_into_captions(text)), stored.is_for_training
    try:
        document = read_json(path, encoding)
    except DatasetError as error:  # It need not be about captions at all.
        logger.warning("%s It is passed over.", error)
        return (), True
    if takeout.is_takeouts(document):  # Google fills it with what the camera wrote.
        stored = described(takeout.description_in(document), {})
        return (stored.text,) if stored.is_for_training else (), True
    return without_blanks(texts_in(document)), True
