"""Find the caption files that a folder, or one file's name, stands for."""

import dataclasses
import functools
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from mtsm.datasets import formats, sidecars, split_lists
from mtsm.datasets.formats import CaptionFile
from mtsm.datasets.image_names import portable
from mtsm.datasets.read_options import ReadOptions
from mtsm.datasets.splits import canonical_split, split_in_name
from mtsm.datasets.tables.columns import NoCaptionsError
from mtsm.errors import DatasetError
from mtsm.images.loading import IMAGE_SUFFIXES, walk_files
from mtsm.utils.files import is_file

_FORMATS = (
    "a table (CSV, TSV, xlsx or JSON Lines) with a column of image names and one of captions, "
    "a Flickr8k token file, COCO caption JSON or Karpathy JSON"
)
# COCO's other annotations are large, Flickr8k's lemmatised copy would double each caption, and
# Excel keeps a `~$` file beside an open one.
_PASSED_OVER = (
    ".",
    "~$",
    "instances_",
    "person_keypoints_",
    "panoptic_",
    "stuff_",
    "flickr8k.lemma",
    "sample_submission",
)
_METADATA = ("metadata.csv", "metadata.jsonl")

Reader = Callable[[Path, ReadOptions], CaptionFile | None]

logger = logging.getLogger(__name__)


def read_caption_files(source: Path, options: ReadOptions) -> list[CaptionFile]:
    """Read the caption file, or the set of them, that `source` stands for."""
    if not source.exists():
        raise DatasetError(f"{source} does not exist.")
    if source.is_dir():
        return _one_data_set(_search(source, options), source)
    if source.is_file() and not source.stat().st_size:
        raise DatasetError(f"{source} is empty.")
    if file := formats.read_file(source, options):
        return [_with_split_of_place(file, source.parent.iterdir(), source.parent)]
    raise DatasetError(
        f"{source} is not {_FORMATS}. If it is a table, give its --image-column or --separator."
    )


def _search(folder: Path, options: ReadOptions) -> list[CaptionFile]:
    errors: dict[Path, DatasetError] = {}
    files: list[CaptionFile] = []
    for reader, paths in _candidates(folder, options):
        for path in paths:
            try:
                if path not in errors and (file := reader(path, options)):
                    files.append(_with_split_of_place(file, paths, folder))
            except DatasetError as error:
                errors[path] = error
        if files:
            break
    else:
        if records := sidecars.read(folder, options.encoding):
            files = [CaptionFile(folder, "text files", records)]

    # A stray file must not block the folder, and a broken split must not go unnoticed.
    has_splits = any(split_in_name(file.path.stem) for file in files)
    for path, unread in errors.items():
        is_part = path.name.lower() in _METADATA or (has_splits and split_in_name(path.stem))
        if (is_part and not isinstance(unread, NoCaptionsError)) or not files:
            raise unread
        logger.warning("%s It is passed over.", unread)
    if not files:
        raise DatasetError(
            f"Found no caption file in {folder}. It needs {_FORMATS}; or a .txt beside each image."
        )
    if not files[0].columns:
        for path in _with_suffix(folder.iterdir(), formats.TABLE_SUFFIXES):
            logger.warning("%s is read, and not %s. To read that, name it.", files[0].path, path)
    if files[0].path != folder and sidecars.pair_up(folder.iterdir()):
        logger.warning("%s is read, and not the text files beside the images.", files[0].path)
    return files


def _candidates(folder: Path, options: ReadOptions) -> Iterator[tuple[Reader, list[Path]]]:
    """Yield the sets of files to try. Published data sets ship tables that are not captions."""

    @functools.cache
    def level(pattern: str) -> list[Path]:
        paths = [p for p in folder.glob(pattern) if pattern == "*" or p.parent.name[0] != "."]
        return _not_an_images_own(paths)

    def tables(pattern: str) -> list[Path]:
        suffixes = formats.PUBLISHED_SUFFIXES + formats.TABLE_SUFFIXES + formats.UNREAD_SUFFIXES
        return [p for p in _with_suffix(level(pattern), suffixes) if not split_lists.matches(p)]

    for pattern in () if options.for_tables else ("*", "*/*"):
        yield formats.read_published, _with_suffix(level(pattern), formats.PUBLISHED_SUFFIXES)
    yield formats.read_file, tables("*")
    yield formats.read_file, [p for p in walk_files(folder) if p.name.lower() in _METADATA]
    yield formats.read_file, tables("*/*")


def _not_an_images_own(paths: list[Path]) -> list[Path]:
    """Leave out `dog.txt` and `dog.json` beside `dog.jpg`, and notes among many such files."""
    images = [path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES]
    stems = {(path.parent, stem) for path in images for stem in (path.stem, path.name)}
    own = {
        p for p in paths if p.suffix.lower() in (".txt", ".json") and (p.parent, p.stem) in stems
    }
    if sum(path.suffix.lower() == ".txt" for path in own) > 1:
        own |= {path for path in paths if re.fullmatch(r"(?i)(notes?|readme|todo)\.txt", path.name)}
    return [path for path in paths if path not in own]


def _with_suffix(paths: Iterable[Path], suffixes: tuple[str, ...]) -> list[Path]:
    return sorted(
        path
        for path in paths
        if path.suffix.lower() in suffixes
        and not path.name.lower().startswith(_PASSED_OVER)
        and path.is_file()
    )


def _with_split_of_place(file: CaptionFile, others: Iterable[Path], top: Path) -> CaptionFile:
    """Give a table with no split column the split of its lists, its name or its folder."""
    path = file.path
    if not file.columns or any(record.split for record in file.records):
        return file
    file = file._replace(records=split_lists.apply(file.records, path.parent))
    # `test.csv` on its own is as likely a first try as a test split.
    named = {split_in_name(other.stem) for other in others if other.suffix == path.suffix}
    split = split_in_name(path.stem) if len(named - {None}) > 1 else None
    folder = path.absolute().parent
    if not split and (own := split_in_name(folder.name)):
        # And so is a folder `test`, unless it lies in the data set or beside `train`.
        partner = "test" if own == "train" else "train"
        is_inner = path.parent != top and canonical_split(folder.name)
        beside = (other.name for other in folder.parent.iterdir() if is_file(other / path.name))
        split = own if is_inner or any(split_in_name(name) == partner for name in beside) else None
    return formats.in_split(file, split) if split else file


def _one_data_set(files: list[CaptionFile], folder: Path) -> list[CaptionFile]:
    # COCO's lists of test images come several to a split, and are read when they are named.
    files = [file for file in files if any(record.captions for record in file.records)] or files
    if all(file.records == files[0].records for file in files if file.path.parent == folder):
        # A spreadsheet beside its export.
        files = [file for i, file in enumerate(files) if not i or file.path.parent != folder]
    if len(files) == 1:
        return files
    if len({file.path.parent for file in files if file.columns}) == len(files):
        if all(file.path.name == files[0].path.name for file in files) or _are_splits(files):
            return [_named_from(folder, file) for file in files]
    elif _are_splits(files):
        return files
    names = ", ".join(str(file.path) for file in files[:10])
    raise DatasetError(f"{folder} has several data sets: {names}. Name the file to use.")


def _are_splits(files: list[CaptionFile]) -> bool:
    splits = [{record.split for record in file.records} for file in files]
    is_each_one = all(len(own) == 1 and None not in own for own in splits)
    return is_each_one and len(set().union(*splits)) == len(files)


def _named_from(folder: Path, file: CaptionFile) -> CaptionFile:
    """Put the file's folder before its names, since another folder may have the same ones."""
    inner = file.path.parent.relative_to(folder).as_posix()
    records = []
    for record in portable(file.records, keep_posix=False):
        name = record.name if record.name.startswith(f"{inner}/") else f"{inner}/{record.name}"
        records.append(dataclasses.replace(record, name=name, image_id=name))
    return file._replace(records=records)
