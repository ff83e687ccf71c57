"""A data set in Parquet or tar files, read as one table."""

import collections
import dataclasses
import logging
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from mtsm.datasets.caption_file import CaptionFile
from mtsm.datasets.formats import parquet, webdataset
from mtsm.datasets.read_options import ReadOptions
from mtsm.datasets.splits import split_lists
from mtsm.datasets.splits.assignment import canonical_split, split_in_name
from mtsm.datasets.tables import objects, records
from mtsm.datasets.tables.cells import name_in
from mtsm.datasets.tables.table import is_image_name
from mtsm.errors import DatasetError
from mtsm.images.containers import PARQUET_SUFFIXES, TAR_SUFFIXES, find_member

_NAME = "file_name"
_NUMBERED = re.compile(r"(.+)-\d+-of-\d+")

logger = logging.getLogger(__name__)


class _Sample(NamedTuple):
    """One row. Rows with the same `identity` show the same image."""

    values: dict[str, Any]
    name: Any = None
    location: Path | None = None
    identity: str | None = None
    column: str = _NAME


def is_shard(path: Path) -> bool:
    """Say whether the name is a Parquet or a tar file's."""
    return path.name.lower().endswith(TAR_SUFFIXES + PARQUET_SUFFIXES)


def find(paths: list[Path]) -> list[Path]:
    """Return the shards. Tar files come first: img2dataset puts a Parquet file beside each."""
    tars = [path for path in paths if path.name.lower().endswith(TAR_SUFFIXES)]
    parquets = [path for path in paths if path.suffix.lower() in PARQUET_SUFFIXES]
    return tars if not parquets or any(map(webdataset.has_samples, tars)) else parquets


def read(paths: list[Path], root: Path, options: ReadOptions) -> list[CaptionFile]:
    """Return each shard's records, with the split that its name or its folder gives."""
    by_shard, errors = {}, []
    for path in paths:
        try:
            by_shard[path] = list(_samples(path, root, options))
        except webdataset.NotAShardError as error:
            errors.append(error)
    if not by_shard:
        raise errors[0]
    for passed_over in errors:
        logger.warning("%s It is passed over.", passed_over)
    _require_one_data_set(list(by_shard), root)
    identities = collections.defaultdict(set)
    for samples in by_shard.values():
        for sample in samples:
            if sample.identity:
                identities[sample.name].add(sample.identity)
    taken = {name for name, images in identities.items() if len(images) > 1}
    files = []
    for path, samples in by_shard.items():
        splits = filter(None, map(split_in_name, reversed(_parts(path, root))))
        file = _as_file(path, samples, taken, options).in_split(next(splits, _split_of(root)))
        if not any(record.split for record in file.records):
            file = file._replace(records=split_lists.apply(file.records, path.parent))
        files.append(file)
    return files


def _require_one_data_set(paths: list[Path], root: Path) -> None:
    folders = {tuple(p for p in _parts(path, root)[:-1] if not split_in_name(p)) for path in paths}
    numbered = (match[1] for path in paths if (match := _NUMBERED.match(path.name)))
    if len(kinds := {name for name in numbered if not split_in_name(name)}) > 1:
        folders = {(f"{name}-*",) for name in kinds}
    if len(folders) > 1:
        names = ", ".join(str(root.joinpath(*parts)) for parts in sorted(folders)[:10])
        raise DatasetError(f"{root} has several data sets: {names}. Name a folder that has one.")


def _split_of(folder: Path) -> str | None:
    """Return the split that a folder is named for, if one beside it is named for another."""
    split = canonical_split(folder.absolute().name)
    beside = (
        {canonical_split(one.name) for one in folder.absolute().parent.iterdir()} if split else ()
    )
    return split if set(beside) - {split, None} else None


def _parts(path: Path, root: Path) -> tuple[str, ...]:
    return path.relative_to(root).parts


def _samples(path: Path, root: Path, options: ReadOptions) -> Iterator[_Sample]:
    if path.suffix.lower() not in PARQUET_SUFFIXES:
        for name, values in webdataset.read(path, options):
            yield _Sample(values, name, path / name, "/".join([*_parts(path, root), name]))
        return
    column, rows = parquet.read(path, options)
    for row, values in enumerate(rows):
        if column is None:
            yield _Sample(values)
            continue
        name, location = values[column], path / column / str(row)
        if key := _key(path, location):
            names = name, *(value for title, value in values.items() if "name" in title.lower())
            name = next((n for n in names if isinstance(n, str) and is_image_name(n)), key)
            yield _Sample(values, posixpath.basename(name_in(name)), location, key, column)
        else:
            yield _Sample(values, name or "", column=column)


def _key(path: Path, location: Path) -> str | None:
    """Return the hash of a row's image, or None if the row has no bytes."""
    try:
        return find_member(path, location).key
    except FileNotFoundError:
        return None
    except OSError as error:
        raise DatasetError(f"{path} is damaged ({error!s:.200}).") from None


def _as_file(
    path: Path, samples: list[_Sample], taken: set[str], options: ReadOptions
) -> CaptionFile:
    """Read the rows. An image whose name is `taken` by others too is named by its identity."""
    entries, locations = [], {}
    for sample in samples:
        name = sample.name
        if sample.identity:
            name = name_in(sample.identity if name in taken else name)
            locations[name] = str(sample.location)
        entries.append(sample.values if name is None else sample.values | {sample.column: name})
    if any(sample.name is not None for sample in samples):
        options = dataclasses.replace(options, image_column=samples[0].column)
    table = objects.as_table(entries, str(path), options)
    parsed = records.read(table, options) if table and entries else ([], {"image": _NAME})
    if parsed is None or table is None:
        raise DatasetError(f"{path} has no column of images. Name one with --image-column.")
    found = [dataclasses.replace(r, location=locations.get(r.name)) for r in parsed[0]]
    is_parquet = path.suffix.lower() in PARQUET_SUFFIXES
    return CaptionFile(path, "parquet" if is_parquet else "webdataset", found, parsed[1])
