"""From caption files to a data set: every image with its path and its split."""

import collections
import dataclasses
import logging
from pathlib import Path
from typing import Any

from mtsm.datasets.dataset import Dataset, Example, Record
from mtsm.datasets.discovery import read_caption_files
from mtsm.datasets.formats import CaptionFile
from mtsm.datasets.image_finder import ImageFinder, usual_roots
from mtsm.datasets.image_names import portable
from mtsm.datasets.read_options import NO_COLUMN, ReadOptions
from mtsm.datasets.splits import seeded_splits
from mtsm.errors import DatasetError
from mtsm.utils.collector import collector_paused
from mtsm.utils.files import PathLike, is_file

logger = logging.getLogger(__name__)


@collector_paused()
def load_dataset(
    path: PathLike, images: PathLike | None = None, *, seed: int = 0, **options: Any
) -> Dataset:
    """Read a folder or a caption file in any known format. No image is decoded.

    Args:
        path: The data set's folder, or its caption file.
        images: The folder of images, if they are not beside or under the caption file.
        seed: Decides the split, if the data set has none of its own.
        **options: What detection cannot settle: `image_column`, `caption_columns`,
            `split_column`, `group_column`, `separator`, `encoding` and `sheet`.
    """
    source, reading = Path(path), ReadOptions(**options)
    if images is not None and not Path(images).is_dir():
        raise DatasetError(f"The image folder {images} does not exist.")
    files = read_caption_files(source, reading)
    first = files[0]
    if reading.for_tables and not first.columns:
        option = reading.for_tables[0]
        raise DatasetError(f"{option} is for tables, and {first.path} is {first.format}.")
    records = records_of(files)
    if not records:
        raise DatasetError(f"{source} names no images.")
    is_own = first.format not in ("flickr8k", "coco", "karpathy")
    records = _with_the_rest(records) if is_own else _seeded_if_need_be(records, seed)

    roots = usual_roots(first.path)
    if images is not None:
        roots = [Path(images)]
    elif source.is_dir() and first.path.parent != source:
        roots = [source]
    finder = ImageFinder(roots, records, is_named=images is not None)
    paths = list(map(finder.find, records))
    if reading.split_column == NO_COLUMN:
        records = [dataclasses.replace(record, split=None) for record in records]
    elif not any(record.split for record in records):
        records = _with_splits_of_folders(records, paths, finder)
    records = _seeded_if_need_be(records, seed)
    pairs = zip(records, paths, strict=True)
    examples = [Example(r.name, r.image_id, r.split, r.captions, path) for r, path in pairs]
    examples.sort(key=lambda one: (one.name, one.split or ""))
    _warn_of_leaks("images", [(str(one.path), one.split) for one in examples])
    _warn_of_leaks("groups", [(record.group, record.split) for record in records])
    folder = Path(images) if images else None
    how = tuple(file.path for file in files if file.path.is_file()), first.columns, reading.given()
    return Dataset(tuple(examples), first.format, source, folder, *how)


def records_of(files: list[CaptionFile]) -> list[Record]:
    """Return the records of all the files, with each table's image once in a split."""
    records = [record for file in files for record in file.records]
    if not files[0].columns:
        return records
    merged: dict[tuple[str, str | None], Record] = {}
    for record in portable(records, keep_posix=False):  # `a\b.jpg` and `./a/b.jpg` meet here.
        key = record.name, record.split
        if known := merged.get(key):
            record = dataclasses.replace(known, captions=known.captions + record.captions)
        merged[key] = record
    return list(merged.values())


def _seeded_if_need_be(records: list[Record], seed: int) -> list[Record]:
    if any(record.split for record in records):
        return records
    groups = {record.name: record.group for record in records if record.group}
    splits = seeded_splits((record.name for record in records), seed, groups)
    if len(splits) >= 3 and "val" not in splits.values():
        logger.warning("With under three groups, none is held out. Use --group-column none.")
    return [dataclasses.replace(record, split=splits[record.name]) for record in records]


def _with_splits_of_folders(
    records: list[Record], paths: list[Path], finder: ImageFinder
) -> list[Record]:
    """Give images the splits that their folders are named for, if all are and not all alike."""
    splits = [own.pop() if len(own := finder.splits_of(path)) == 1 else None for path in paths]
    if len(set(splits) - {None}) < 2:
        return records
    if outside := [p for p, split in zip(paths, splits, strict=True) if not split and is_file(p)]:
        logger.warning("The folders do not give the splits, because %s is in none.", outside[0])
        return records
    return [dataclasses.replace(r, split=s) for r, s in zip(records, splits, strict=True)]


def _with_the_rest(records: list[Record]) -> list[Record]:
    """Settle the images that a table leaves without a split, where it gives others one."""
    if not any(record.split for record in records):
        return records
    by_group = {r.group: r.split for r in records if r.group and r.split}
    splits = [record.split or by_group.get(record.group or "") for record in records]
    if lacking := splits.count(None):
        rest = None if "train" in splits else "train"
        fate = "are training data" if rest else "are not used"
        example = records[splits.index(None)].name
        logger.warning("Images with no split, which %s: %d, from %s.", fate, lacking, example)
        splits = [split or rest for split in splits]
    return [dataclasses.replace(r, split=s) for r, s in zip(records, splits, strict=True)]


def _warn_of_leaks(kind: str, members: list[tuple[str | None, str | None]]) -> None:
    counts = collections.Counter(name for name, split in set(members) if name and split)
    if shared := sorted(name for name, count in counts.items() if count > 1):
        logger.warning(
            "Some %s are in two splits, which flatters the scores: %d, from %s.",
            *(kind, len(shared), shared[0]),
        )
