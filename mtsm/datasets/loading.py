"""From caption files to a data set: every image with its path and its split."""

import collections
import dataclasses
import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mtsm.datasets.caption_file import CaptionFile
from mtsm.datasets.cleaning import Cleaner
from mtsm.datasets.dataset import Dataset, Example, Record
from mtsm.datasets.discovery import read_caption_files
from mtsm.datasets.images.finder import ImageFinder, default_roots
from mtsm.datasets.images.known import KnownImages
from mtsm.datasets.images.locating import locate
from mtsm.datasets.images.names import portable
from mtsm.datasets.in_memory import write_table
from mtsm.datasets.read_options import NO_COLUMN, ReadOptions
from mtsm.datasets.splits.assignment import seeded_splits
from mtsm.datasets.splits.missing import fill_missing_splits
from mtsm.datasets.tables.language import is_machine_text, is_mostly
from mtsm.datasets.tables.table import SAMPLE_ROWS
from mtsm.errors import DatasetError
from mtsm.images.containers import container_of
from mtsm.utils.files import PathLike, is_file, local_path
from mtsm.utils.garbage import garbage_collection_paused

logger = logging.getLogger(__name__)


@garbage_collection_paused()
def load_dataset(
    path: PathLike | Iterable[Any], images: PathLike | None = None, *, seed: int = 0, **options: Any
) -> Dataset:
    """Read a folder or a caption file in any known format. No image is decoded.

    Args:
        path: The data set's folder, or its caption file. Or a pandas DataFrame, or an iterable of
            (image, caption) pairs, whose images that are not files are written to the data folder.
        images: The folder of images, if they are not beside or under the caption file.
        seed: Decides the split, if the data set defines none.
        **options: Overrides for the detection: `image_column`, `caption_columns`,
            `split_column`, `group_column`, `separator`, `encoding`, `sheet` and `list_items`.

    Example:

    ```python
    dataset = mtsm.load_dataset("photos/")
    mtsm.load_dataset([("dog.jpg", "A dog on a beach.")]).captions  # ["A dog on a beach."]
    ```
    """
    reading = ReadOptions(**options)
    if images is not None and not local_path(images).is_dir():
        raise DatasetError(f"The image folder {images} does not exist.")
    if not isinstance(path, str | os.PathLike):
        path, images, column = write_table(path, images, reading.image_column)
        reading = dataclasses.replace(reading, image_column=column)
    source = local_path(path)
    near = [source] if source.is_dir() else default_roots(source)
    reading = dataclasses.replace(
        reading, names_a_file=KnownImages([Path(images)] if images else near)
    )
    files, cleaner = read_caption_files(source, reading), Cleaner()
    first = files[0]
    if reading.for_tables and not first.columns:
        option = reading.for_tables[0]
        raise DatasetError(f"{option} is for tables, and {first.path} is {first.format}.")
    records = [_cleaned(record, cleaner) for record in records_of(files)]
    cleaner.report(first.path)
    if count := sum(len(record.unreviewed) for record in records):
        logger.warning("Captions in %s that a model wrote and nobody reviewed: %d.", source, count)
    if not records:
        raise DatasetError(f"{source} names no images.")
    is_custom = first.format not in ("flickr8k", "coco", "karpathy")
    is_seeded = not any(record.split for record in records)
    records = fill_missing_splits(records) if is_custom else _with_seeded_splits(records, seed)

    roots = default_roots(first.path)
    if images is not None:
        roots = [Path(images)]
    elif source.is_dir() and first.path.parent != source:
        roots = [source]
    if images is None and first.path.is_symlink():  # A table's names start from its own folder.
        real = first.path.resolve().parent
        is_there = is_file(real / records[0].name) and not is_file(roots[0] / records[0].name)
        roots = [real] if is_there else roots
    records, paths, finder = locate(records, roots, images is not None, restore_ids=is_custom)
    if reading.split_column == NO_COLUMN:
        records = [dataclasses.replace(record, split=None) for record in records]
    elif not any(record.split for record in records):
        records = _with_folder_splits(records, paths, finder)
    is_seeded = not any(record.split for record in records) or (is_seeded and not is_custom)
    records = _with_seeded_splits(records, seed)
    pairs = zip(records, paths, strict=True)
    examples = [Example(r.name, r.image_id, r.split, r.captions, path) for r, path in pairs]
    examples.sort(key=lambda example: (example.name, example.split or ""))
    _warn_of_faults(examples, first)
    _warn_of_leaks("groups", [(record.group, record.split) for record in records])
    folder = Path(images) if images else None
    provenance = (
        tuple(file.path for file in files if file.path.is_file()),
        first.columns,
        reading.given(),
    )
    return Dataset(
        tuple(examples), first.format, source, folder, *provenance, is_seeded, cleaner.as_written
    )


def records_of(files: list[CaptionFile]) -> list[Record]:
    """Return the records of all the files, merging a table's rows for the same image and split."""
    records = [record for file in files for record in file.records]
    if not files[0].columns:
        return records
    merged: dict[tuple[str, str | None], Record] = {}
    for record in portable(records, keep_posix=False):  # `a\b.jpg` and `./a/b.jpg` become equal.
        key = record.name, record.split
        merged[key] = merged[key].joined(record) if key in merged else record
    return list(merged.values())


def _cleaned(record: Record, cleaner: Cleaner) -> Record:
    captions = cleaner(record.captions, record.verbatim)
    return record if captions == record.captions else dataclasses.replace(record, captions=captions)


def _with_seeded_splits(records: list[Record], seed: int) -> list[Record]:
    """Assign seeded splits, unless any record already has a split."""
    if any(record.split for record in records):
        return records
    groups = {record.name: record.group for record in records if record.group}
    splits = seeded_splits((record.name for record in records), seed, groups)
    if len(splits) >= 3 and "val" not in splits.values():
        logger.warning("With under three groups, none is held out. Use --group-column none.")
    return [dataclasses.replace(record, split=splits[record.name]) for record in records]


def _with_folder_splits(
    records: list[Record], paths: list[Path], finder: ImageFinder
) -> list[Record]:
    """Take splits from folder names, if every image is in such a folder and there are several."""
    splits = [named.pop() if len(named := finder.splits_of(path)) == 1 else None for path in paths]
    if len(set(splits) - {None}) < 2:
        return records
    if outside := [p for p, split in zip(paths, splits, strict=True) if not split and is_file(p)]:
        logger.warning("The folders do not give the splits, because %s is in none.", outside[0])
        return records
    return [dataclasses.replace(r, split=s) for r, s in zip(records, splits, strict=True)]


def _warn_of_faults(examples: list[Example], file: CaptionFile) -> None:
    # Two shards may hold one image, which then has one name and two paths.
    places = [(x.name if container_of(x.path) else str(x.path), x.split) for x in examples]
    _warn_of_leaks("images", places)
    sample = [caption for example in examples[:SAMPLE_ROWS] for caption in example.captions]
    if not file.columns and is_mostly(is_machine_text, sample):  # A table has said so already.
        logger.warning(
            "The captions of %s look like ids or addresses: %.80r.", file.path, sample[0]
        )


def _warn_of_leaks(kind: str, members: Iterable[tuple[str | None, str | None]]) -> None:
    counts = collections.Counter(name for name, split in set(members) if name and split)
    if leaked := sorted(name for name, count in counts.items() if count > 1):
        logger.warning(
            "Some %s are in two splits, which inflates the scores: %d, from %s.",
            *(kind, len(leaked), leaked[0]),
        )
