"""Detect a data set's format and read it."""

import dataclasses
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from mtsm.datasets import coco, flickr8k, karpathy
from mtsm.datasets.dataset import Dataset, Example, Record
from mtsm.datasets.image_finder import ImageFinder, usual_roots
from mtsm.datasets.reading import read_json
from mtsm.datasets.splits import seeded_splits, split_in_name
from mtsm.errors import DatasetError
from mtsm.files import PathLike

_FORMATS = "a Flickr8k token file, COCO caption JSON or Karpathy JSON"
_SUFFIXES = (".json", ".txt", ".token")
# COCO's other annotations are large, and Flickr8k's lemmatised copy would double each caption.
_PASSED_OVER = (".", "instances_", "person_keypoints_", "panoptic_", "stuff_", "flickr8k.lemma")

logger = logging.getLogger(__name__)


class CaptionFile(NamedTuple):
    """A caption file that has been read."""

    path: Path
    format: str
    records: list[Record]


def load_dataset(path: PathLike, images: PathLike | None = None, *, seed: int = 0) -> Dataset:
    """Read a folder or a caption file in any known format. No image is opened.

    Args:
        path: The data set's folder, or its caption file.
        images: The folder of images, if they are not beside or under the caption file.
        seed: Decides the split, if the data set has none of its own.
    """
    source = Path(path)
    if images is not None and not Path(images).is_dir():
        raise DatasetError(f"The image folder {images} does not exist.")
    files = read_caption_files(source)
    roots = usual_roots(files[0].path)
    if images is not None:
        roots = [Path(images)]
    elif source.is_dir() and files[0].path.parent != source:
        roots = [source]
    records = [record for file in files for record in file.records]
    records.sort(key=lambda record: (record.name, record.split or ""))
    finder = ImageFinder(roots, records)
    examples = [Example(r.name, r.image_id, r.split, r.captions, finder.find(r)) for r in records]
    if not examples:
        raise DatasetError(f"{source} names no images.")
    if not any(example.split for example in examples):
        splits = seeded_splits((example.name for example in examples), seed)
        examples = [dataclasses.replace(one, split=splits[one.name]) for one in examples]
    return Dataset(tuple(examples), files[0].format, source, Path(images) if images else None)


def read_caption_files(source: Path) -> list[CaptionFile]:
    """Read the caption file, or the set of them, that `source` stands for."""
    if not source.exists():
        raise DatasetError(f"{source} does not exist.")
    if not source.is_dir():
        if file := _read(source):
            return [file]
        raise DatasetError(f"{source} is not {_FORMATS}.")

    nested = (path for path in source.glob("*/*") if not path.parent.name.startswith("."))
    files = _read_all(source.iterdir()) or _read_all(nested)
    if not files:
        raise DatasetError(f"Found no caption file in {source}. It needs {_FORMATS}.")
    # COCO's lists of test images come several to a split, and are read when they are named.
    files = [file for file in files if any(record.captions for record in file.records)] or files
    # COCO has a file for each split. Any other two files are two data sets.
    splits = {file.records[0].split for file in files if file.format == "coco" and file.records}
    if len(files) > 1 and len(splits - {None}) < len(files):
        names = ", ".join(str(file.path) for file in files)
        raise DatasetError(f"{source} has several data sets: {names}. Name the file to use.")
    return files


def _read_all(paths: Iterable[Path]) -> list[CaptionFile]:
    candidates = [
        path
        for path in paths
        if path.suffix.lower() in _SUFFIXES
        and not path.name.lower().startswith(_PASSED_OVER)
        and path.is_file()
    ]
    files, errors = [], []
    for path in sorted(candidates):
        try:
            if file := _read(path):
                files.append(file)
        except DatasetError as error:
            # A stray file must not block the folder, and a broken split must not go unnoticed.
            if split_in_name(path.stem):
                raise
            errors.append(error)
    if errors and not files:
        raise errors[0]
    for unread in errors:
        logger.warning("%s It is passed over.", unread)
    return files


def _read(path: Path) -> CaptionFile | None:
    if path.suffix.lower() != ".json":
        return (
            CaptionFile(path, "flickr8k", flickr8k.read(path)) if flickr8k.matches(path) else None
        )
    document = read_json(path)
    if karpathy.matches(document):
        return CaptionFile(path, "karpathy", karpathy.read(document, path))
    if coco.matches(document):
        return CaptionFile(path, "coco", coco.read(document, path))
    return None
