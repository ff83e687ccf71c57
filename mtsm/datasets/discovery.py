"""Find and read the caption files of a data set, given its folder or one file."""

import collections
import dataclasses
import functools
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from mtsm.datasets import strays
from mtsm.datasets.caption_file import CaptionFile
from mtsm.datasets.formats import described, detection, shards, sidecars
from mtsm.datasets.images.names import portable
from mtsm.datasets.read_options import ReadOptions
from mtsm.datasets.splits import split_lists
from mtsm.datasets.splits.assignment import canonical_split, split_in_name
from mtsm.datasets.tables.columns import NoCaptionsError
from mtsm.datasets.tables.table import SAMPLE_ROWS, is_image_name
from mtsm.errors import DatasetError
from mtsm.images.finding import walk_files
from mtsm.utils.files import is_file

_FORMATS = (
    "a table (CSV, TSV, xlsx or JSON Lines) with a column of image names and one of captions, "
    "a Flickr8k token file, COCO caption JSON, Karpathy JSON, Parquet or WebDataset shards"
)
# COCO's other annotations are large, Flickr8k's lemmatised copy would double each caption, and
# Excel keeps a `~$` file beside an open one.
_SKIPPED_PREFIXES = (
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
    """Read `source` if it is a caption file, or the caption files in it if it is a folder."""
    if not source.exists():
        raise DatasetError(f"{source} does not exist.")
    if source.is_dir():
        return _search(source, options)
    if source.is_file() and not source.stat().st_size:
        raise DatasetError(f"{source} is empty.")
    if shards.is_shard(source):
        return shards.read([source], source.parent, options)
    if file := detection.read_file(source, options) or detection.read_wrapped(source, options):
        return [_with_inferred_split(file, source.parent.iterdir(), source.parent)]
    raise DatasetError(
        f"{source} is not {_FORMATS}. If it is a table, give its --image-column or --separator."
    )


def _search(folder: Path, options: ReadOptions) -> list[CaptionFile]:
    errors: dict[Path, DatasetError] = {}

    def first_that_read(candidates: Iterable[tuple[Reader, list[Path]]]) -> list[CaptionFile]:
        files = []
        for reader, paths in candidates:
            for path in paths:
                try:
                    if path not in errors and (file := reader(path, options)):
                        files.append(
                            _with_inferred_split(strays.without_unreviewed(file), paths, folder)
                        )
                except DatasetError as error:
                    errors[path] = error
            if files:
                break
        return files

    files = first_that_read(_candidates(folder, options))
    if not files and (beside := sidecars.read(folder, options.encoding)):
        files = [beside]
    documents = (_with_suffix(folder.glob(pattern), (".json",)) for pattern in ("*", "[!.]*/*"))
    files = files or first_that_read((detection.read_wrapped, paths) for paths in documents)
    if not files and (found := shards.find(list(walk_files(folder)))):
        for passed_over in errors.values():
            logger.warning("%s It is passed over.", passed_over)
        return shards.read(found, folder, options)
    files = _with_their_images(files, options)
    if strays.are_photos_the_data(folder, files, errors, options) and (
        records := described.read(folder)
    ):
        for file in files:
            stray = file.first_sidecar or file.path
            logger.warning("The photos' own descriptions are read, and not %s.", stray)
        files = [CaptionFile(folder, "metadata", records)]

    # A stray file must not block the folder, and a broken split must not go unnoticed.
    has_splits = any(split_in_name(file.path.stem) for file in files)
    for path, read_error in errors.items():
        is_required = path.name.lower() in _METADATA or (has_splits and split_in_name(path.stem))
        if (is_required and not isinstance(read_error, NoCaptionsError)) or not files:
            raise read_error
        logger.warning("%s It is passed over.", read_error)
    if not files:
        raise DatasetError(
            f"Found no caption file in {folder}. It needs {_FORMATS}; a .txt beside each image; "
            "or descriptions in the photos, which ExifTool must be installed to read."
        )
    _require_joined(files, errors)
    for warning in files[0].warnings:
        logger.warning("%s", warning)
    if not files[0].columns and files[0].format != "metadata":
        for path in _with_suffix(folder.iterdir(), detection.TABLE_SUFFIXES):
            logger.warning("%s is read, and not %s. To read that, name it.", files[0].path, path)
    if files[0].path != folder and sidecars.pair_up(folder.iterdir()):
        logger.warning("%s is read, and not the text files beside the images.", files[0].path)
    for path in (
        shards.find([*folder.glob("*"), *folder.glob("*/*.tar")])[:1] if files[0].columns else ()
    ):
        logger.warning("%s is read, and not %s. To read that, name it.", files[0].path, path)
    return _single_data_set(files, folder)


def _require_joined(files: list[CaptionFile], errors: dict[Path, DatasetError]) -> None:
    """A table of labels beside another table is half of a data set that is joined by an id."""
    if not any(map(strays.has_prose, files)):
        path, read = files[0].path, {*errors, *(file.path for file in files)}
        tables = _with_suffix(path.parent.iterdir(), detection.TABLE_SUFFIXES)
        if others := [table for table in tables if table not in read]:
            raise DatasetError(
                f"{path} names the images, but has only labels in {files[0].columns['captions']}. "
                f"If the captions are in {others[0]}, join the two tables. To train on the labels, "
                "name the file."
            )


def _candidates(folder: Path, options: ReadOptions) -> Iterator[tuple[Reader, list[Path]]]:
    """Yield the sets of files to try. Published data sets ship tables that are not captions."""

    @functools.cache
    def glob(pattern: str) -> list[Path]:
        paths = [p for p in folder.glob(pattern) if pattern == "*" or p.parent.name[0] != "."]
        return _without_sidecars(paths)

    def tables(pattern: str) -> list[Path]:
        suffixes = (
            detection.PUBLISHED_SUFFIXES + detection.TABLE_SUFFIXES + detection.UNREAD_SUFFIXES
        )
        return [p for p in _with_suffix(glob(pattern), suffixes) if not split_lists.matches(p)]

    for pattern in () if options.for_tables else ("*", "*/*"):
        yield detection.read_published, _with_suffix(glob(pattern), detection.PUBLISHED_SUFFIXES)
    yield detection.read_file, tables("*")
    yield detection.read_file, [p for p in walk_files(folder) if p.name.lower() in _METADATA]
    yield detection.read_file, tables("*/*")


def _without_sidecars(paths: list[Path]) -> list[Path]:
    """Drop `dog.txt` and `dog.json` beside `dog.jpg`, and any README among such sidecars."""
    pairs = sidecars.pair_up(paths, sidecars.SUFFIXES)
    excluded = {path for found in pairs.values() for path in found}
    if sum(path.suffix.lower() == ".txt" for path in excluded) > 1:
        excluded |= {
            path for path in paths if re.fullmatch(r"(?i)(notes?|readme|todo)\.txt", path.name)
        }
    return [path for path in paths if path not in excluded]


def _with_suffix(paths: Iterable[Path], suffixes: tuple[str, ...]) -> list[Path]:
    return sorted(
        path
        for path in paths
        if path.suffix.lower() in suffixes
        and not path.name.lower().startswith(_SKIPPED_PREFIXES)
        and path.is_file()
    )


def _with_inferred_split(file: CaptionFile, neighbours: Iterable[Path], root: Path) -> CaptionFile:
    """Infer the split of a table with no split column from split lists, its name or its folder."""
    path = file.path
    is_named_tokens = file.format == "flickr8k" and canonical_split(path.stem)
    if not (file.columns or is_named_tokens) or any(record.split for record in file.records):
        return file
    file = file._replace(records=split_lists.apply(file.records, path.parent))
    # A lone `test.csv` may be a trial file rather than a test split.
    named = {split_in_name(other.stem) for other in neighbours if other.suffix == path.suffix}
    split = split_in_name(path.stem) if len(named - {None}) > 1 else None
    folder = path.absolute().parent
    if not split and (folder_split := split_in_name(folder.name)):
        # So may a folder named `test`, unless it is inside the data set or beside `train`.
        counterpart = "test" if folder_split == "train" else "train"
        is_subfolder = path.parent != root and canonical_split(folder.name)
        siblings = (other.name for other in folder.parent.iterdir() if is_file(other / path.name))
        if is_subfolder or any(split_in_name(name) == counterpart for name in siblings):
            split = folder_split
    return file.in_split(split) if split else file


def _with_their_images(files: list[CaptionFile], options: ReadOptions) -> list[CaptionFile]:
    """Leave out the tables that come with a data set, such as its keywords and its sources."""

    def has_images(file: CaptionFile) -> bool:
        return any(options.names_a_file(record.name) for record in file.records[:SAMPLE_ROWS])

    def is_plain(file: CaptionFile) -> bool:
        """Bare stems beside any text need not be captions, unless a name says so."""
        is_named = re.search("(?i)caption|description", file.path.stem)
        has_suffix = is_image_name(file.records[0].name)
        return bool(is_named or has_suffix or strays.names_captions(file))

    kept = files
    for test in (has_images, is_plain) if len(files) > 1 and files[0].columns else ():
        # A split is never left out. If its images are missing, each is named later.
        kept = [x for x in kept if x.records and (x.records[0].split or test(x))] or kept
    for file in files:
        if not any(file is one for one in kept):
            logger.warning(
                "%s is read, and not %s. To read that, name it.", kept[0].path, file.path
            )
    return kept


def _single_data_set(files: list[CaptionFile], folder: Path) -> list[CaptionFile]:
    # COCO has several captionless lists of test images. They are read only if named explicitly.
    files = [file for file in files if any(record.captions for record in file.records)] or files
    if all(file.records == files[0].records for file in files if file.path.parent == folder):
        # Keep one of identical copies, such as a spreadsheet and its CSV export.
        files = [file for i, file in enumerate(files) if not i or file.path.parent != folder]
    if len(files) == 1:
        return files
    if len({file.path.parent for file in files if file.columns}) == len(files):
        have_same_name = all(file.path.name == files[0].path.name for file in files)
        if have_same_name or _are_distinct_splits(files):
            return [_with_folder_prefix(folder, file) for file in files]
    elif _are_distinct_splits(files) or _are_shards(files):
        return files
    names = ", ".join(str(file.path) for file in files[:10])
    raise DatasetError(f"{folder} has several data sets: {names}. Name the file to use.")


def _are_distinct_splits(files: list[CaptionFile]) -> bool:
    splits = [{record.split for record in file.records} for file in files]
    has_one_split_each = all(len(names) == 1 and None not in names for names in splits)
    return has_one_split_each and len(set().union(*splits)) == len(files)


def _are_shards(files: list[CaptionFile]) -> bool:
    """Say whether each split, or the whole, is one table that was cut into numbered files."""
    by_split = collections.defaultdict(list)
    for file in files:
        by_split[frozenset(record.split for record in file.records)].append(file)
    if len(by_split) > 1 and not _are_distinct_splits([own[0] for own in by_split.values()]):
        by_split = {frozenset(): files}  # type: ignore[assignment]
    for own in by_split.values():
        stems = {re.sub(r"\d+", "", file.path.name) for file in own}
        counts = collections.Counter(
            name for file in own for name in {x.name for x in file.records}
        )
        # Versions are numbered too, but they repeat the same images.
        is_cut = "-of-" in own[0].path.name or counts.total() == len(counts)
        if len(own) > 1 and not (len(stems) == 1 and is_cut):
            return False
    return True


def _with_folder_prefix(folder: Path, file: CaptionFile) -> CaptionFile:
    """Prefix image names with the file's subfolder, since other subfolders may reuse them."""
    prefix = file.path.parent.relative_to(folder).as_posix() + "/"
    records = []
    for record in portable(file.records, keep_posix=False):
        name = prefix + record.name.removeprefix(prefix)
        records.append(dataclasses.replace(record, name=name, image_id=name))
    return file._replace(records=records)
