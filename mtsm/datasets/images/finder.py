"""Resolve a caption file's image names to files on disk."""

import collections
import os
from collections.abc import Sequence
from pathlib import Path, PurePath

from mtsm.datasets.dataset import Record
from mtsm.datasets.images.names import folded, without_image_suffix
from mtsm.datasets.images.numbers import has_lost_digits, number_in
from mtsm.datasets.splits.assignment import split_in_name
from mtsm.errors import DatasetError
from mtsm.images.containers import container_of
from mtsm.images.finding import IMAGE_SUFFIXES, walk_files
from mtsm.utils.files import is_file

Parts = tuple[str, ...]

# Folders that may hold only caption files, with the images beside them rather than inside.
_CAPTION_FOLDERS = ("annotation", "caption", "flickr8k_text")


def default_roots(caption_file: Path) -> list[Path]:
    """Return the folders under which a caption file's images may be, the likeliest first."""
    folder = caption_file.parent
    if folder.absolute().name.lower().startswith(_CAPTION_FOLDERS):
        return [folder, folder.parent if folder.name else folder.absolute().parent]
    return [folder]


class ImageFinder:
    """Looks for the records' images in every folder under the first root that has any of them.

    Args:
        is_explicit: Whether the user gave the root, which then overrides a record's `location`.
    """

    def __init__(self, roots: Sequence[Path], records: Sequence[Record], is_explicit: bool) -> None:
        self._is_explicit = is_explicit
        self._name_splits = {(record.name, record.split) for record in records}
        self._names = {record.name for record in records}
        wanted = {_folded_parts(name) for name in self._names}
        self._basename_counts = collections.Counter(parts[-1] for parts in wanted)
        self._folders = {parts[-2] for parts in wanted if len(parts) > 1}
        depths = {1, *map(len, wanted)}
        # Files indexed by the trailing parts of their paths, and by their paths from the root.
        self._by_tail: dict[Parts, list[Path]] = collections.defaultdict(list)
        self._by_relative_path: dict[Parts, list[Path]] = collections.defaultdict(list)
        self._paths: set[Path] = set()
        self._numbers = set(filter(None, (number_in(parts[-1]) for parts in wanted)))
        self._by_number: dict[str, list[Path]] = collections.defaultdict(list)
        self.root = roots[0]
        if all(self._settled(record) for record in records):
            return
        for root in roots:
            self.root, root_depth = root, len(_folded_parts(str(root))) if root.name else 0
            for path in walk_files(root):
                is_numbered = self._numbers and path.suffix.lower() in IMAGE_SUFFIXES
                if is_numbered and (number := number_in(path.stem)) in self._numbers:
                    self._by_number[number].append(path)
                for parts in _spellings(path):
                    if parts[-1] in self._basename_counts:
                        self._paths.add(path)
                        for tail in {parts[-depth:] for depth in depths}:
                            self._by_tail[tail].append(path)
                        if parts[root_depth:] not in wanted:
                            self._by_relative_path[parts[root_depth:]].append(path)
            if self._paths or self._by_number:
                break

    def find(self, record: Record) -> Path:
        """Return the image's path, or where it would be expected if it is missing."""
        if path := self._settled(record):
            return path
        name = PurePath(record.name)
        expected = self.root / name
        matches = self._candidates(name, expected) or self._numbered(name)
        # Fall back on another letter case, or an added suffix, only if there is no exact match.
        exact = [path for path in matches if path.parts[-len(name.parts) :] == name.parts]
        matches = exact or [p for p in matches if p.name == name.name or p.name not in self._names]
        matches = [path for path in matches if not self._belongs_to_other_split(path, record)]
        if len(matches) > 1:
            matches = [path for path in matches if record.split in self.splits_of(path)] or matches
        if len(matches) > 1 and record.location:
            folder = _folded_parts(record.location)[-2:-1]
            matches = [p for p in matches if _folded_parts(str(p))[-2:-1] == folder] or matches
        if len(matches) > 1 and len({path.resolve() for path in matches}) > 1:
            if name.suffix and all(path.name != name.name for path in matches):
                return expected
            raise DatasetError(
                f"The image {name} could be {matches[0]} or {matches[1]}. "
                "Name the right folder with --images, or give the whole name in the caption file."
            )
        return matches[0] if matches else _location(record) or expected

    def twins(self, record: Record) -> list[Path]:
        """Return the files that a numeric id could also mean, and that no record names."""
        found = self._by_number.get(number_in(PurePath(record.name).name) or "", [])
        return [path for path in found if path not in self._paths] if len(found) > 1 else []

    def splits_of(self, path: Path) -> set[str]:
        """Return the splits that the folders between the root and a file are named for."""
        folders = path.parts[len(self.root.parts) : -1]
        return set(filter(None, map(split_in_name, folders)))

    def _settled(self, record: Record) -> Path | None:
        """Return the image's path if that takes no search."""
        location = Path(record.location) if record.location else None
        if location and (container_of(location) or (not self._is_explicit and is_file(location))):
            return location
        return expected if is_file(expected := self.root / record.name) else None

    def _numbered(self, name: PurePath) -> list[Path]:
        """Return the files whose name is the same number, written in another way."""
        if has_lost_digits(name.name):
            raise DatasetError(
                f"The image id {name} has been rounded, as a spreadsheet does with a long number. "
                "Format the column as text, and enter or import the ids again."
            )
        folders = _folded_parts(str(name))[:-1]
        return [
            path
            for path in self._by_number.get(number_in(name.name) or "", [])
            if _folded_parts(str(path))[-1 - len(folders) : -1] == folders
            # `01` is not the `1.jpg` that another row names.
            and not (name.name.startswith("0") and path in self._paths)
        ]

    def _candidates(self, name: PurePath, expected: Path) -> list[Path]:
        parts = _folded_parts(str(name))
        # The name may start with folders above the root, such as `data` in `data/dogs/1.jpg`.
        shorter = (self._by_relative_path.get(parts[start:]) for start in range(1, len(parts) - 1))
        if matches := self._by_tail.get(parts) or next(filter(None, shorter), None):
            return matches
        if self._basename_counts[parts[-1]] > 1:
            return []
        # COCO's images are often kept in one flat folder, without Karpathy's `filepath`.
        folder_exists = os.path.isdir(expected.parent)  # noqa: PTH112 (It may be too long.)
        return [
            path
            for path in self._by_tail.get(parts[-1:], [])
            if path.parent == self.root
            or not (
                folder_exists
                or self.splits_of(path) - {split_in_name(name.parent.name)}
                or _folded_parts(path.parent.name)[0] in self._folders
            )
        ]

    def _belongs_to_other_split(self, path: Path, record: Record) -> bool:
        """Say whether the file is in the folder of another split that lists the same name."""
        splits = self.splits_of(path)
        is_listed = any((record.name, split) in self._name_splits for split in splits)
        return is_listed and record.split not in splits


def _location(record: Record) -> Path | None:
    return Path(record.location) if record.location and is_file(record.location) else None


def _folded_parts(name: str) -> Parts:
    parts = folded(name).replace("\\", "/").split("/")
    return tuple(part for part in parts if part not in ("", ".")) or ("",)


def _spellings(path: Path) -> list[Parts]:
    parts = _folded_parts(str(path))
    stem = without_image_suffix(parts[-1])
    return [parts] if stem == parts[-1] else [parts, (*parts[:-1], stem)]
