"""Find the files that a caption file's image names stand for."""

import collections
import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path, PurePath

from mtsm.datasets.dataset import Record
from mtsm.datasets.splits import split_in_name
from mtsm.errors import DatasetError
from mtsm.images.loading import IMAGE_SUFFIXES, walk_files
from mtsm.utils.files import is_file

Parts = tuple[str, ...]

# Folders that may hold caption files alone, with the images beside them rather than inside.
_CAPTION_FOLDERS = ("annotation", "caption", "flickr8k_text")


def usual_roots(caption_file: Path) -> list[Path]:
    """Return the folders under which a caption file's images may be, the likeliest first."""
    folder = caption_file.parent
    if folder.absolute().name.lower().startswith(_CAPTION_FOLDERS):
        return [folder, folder.parent if folder.name else folder.absolute().parent]
    return [folder]


class ImageFinder:
    """Looks for the records' images in every folder under the first root that has any of them.

    Args:
        is_named: Whether the user gave the root, which then comes before a record's own location.
    """

    def __init__(self, roots: Sequence[Path], records: Sequence[Record], is_named: bool) -> None:
        self._is_named = is_named
        self._claims = {(record.name, record.split) for record in records}
        self._names = {record.name for record in records}
        wanted = {_loose(name) for name in self._names}
        self._uses = collections.Counter(parts[-1] for parts in wanted)
        self._folders = {parts[-2] for parts in wanted if len(parts) > 1}
        depths = {1, *map(len, wanted)}
        # The files by the last parts of their paths, and by their whole paths from the root.
        self._ending: dict[Parts, list[Path]] = collections.defaultdict(list)
        self._whole: dict[Parts, list[Path]] = collections.defaultdict(list)
        self._paths: set[Path] = set()
        self.root = roots[0]
        for root in roots if is_named or not all(map(_location, records)) else ():
            self.root, above = root, len(_loose(str(root))) if root.name else 0
            for path in walk_files(root):
                for parts in _spellings(path):
                    if parts[-1] in self._uses:
                        self._paths.add(path)
                        for ending in {parts[-depth:] for depth in depths}:
                            self._ending[ending].append(path)
                        if parts[above:] not in wanted:
                            self._whole[parts[above:]].append(path)
            if self._paths:
                break

    def find(self, record: Record) -> Path:
        """Return the image's path, or where it would be expected if it is missing."""
        if not self._is_named and (location := _location(record)):
            return location
        name = PurePath(record.name)
        expected, is_outside = self.root / name, name.is_absolute() or ".." in name.parts
        if expected in self._paths or (is_outside and is_file(expected)):
            return expected
        found = self._candidates(name, expected)
        # Another letter case, or a name without its suffix, counts where the exact name is absent.
        exact = [path for path in found if path.parts[-len(name.parts) :] == name.parts]
        found = exact or [p for p in found if p.name == name.name or p.name not in self._names]
        found = [path for path in found if not self._is_anothers(path, record)]
        if len(found) > 1:
            found = [path for path in found if record.split in self.splits_of(path)] or found
        if len(found) > 1 and record.location:
            there = _loose(record.location)[-2:-1]
            found = [path for path in found if _loose(str(path))[-2:-1] == there] or found
        if len(found) > 1 and len({path.resolve() for path in found}) > 1:
            if name.suffix and all(path.name != name.name for path in found):
                return expected
            raise DatasetError(
                f"The image {name} could be {found[0]} or {found[1]}. "
                "Name the right folder with --images, or give the whole name in the caption file."
            )
        return found[0] if found else _location(record) or expected

    def splits_of(self, path: Path) -> set[str]:
        """Return the splits that the folders between the root and a file are named for."""
        folders = path.parts[len(self.root.parts) : -1]
        return set(filter(None, map(split_in_name, folders)))

    def _candidates(self, name: PurePath, expected: Path) -> list[Path]:
        parts = _loose(str(name))
        # The name may have folders that lie above the root, as `data/dogs/1.jpg` has.
        shorter = (self._whole.get(parts[start:]) for start in range(1, len(parts) - 1))
        if found := self._ending.get(parts) or next(filter(None, shorter), None):
            return found
        if self._uses[parts[-1]] > 1:
            return []
        # COCO's images are often kept in one flat folder, without Karpathy's `filepath`.
        has_own_folder = os.path.isdir(expected.parent)  # noqa: PTH112 (It may be too long.)
        return [
            path
            for path in self._ending.get(parts[-1:], [])
            if path.parent == self.root
            or not (
                has_own_folder
                or self.splits_of(path)
                or _loose(path.parent.name)[0] in self._folders
            )
        ]

    def _is_anothers(self, path: Path, record: Record) -> bool:
        """Say whether the file is in the folder of another split that has an image of its name."""
        splits = self.splits_of(path)
        claimed = any((record.name, split) in self._claims for split in splits)
        return claimed and record.split not in splits


def _location(record: Record) -> Path | None:
    return Path(record.location) if record.location and is_file(record.location) else None


def _loose(name: str) -> Parts:
    """Return a path's parts as Windows and macOS compare them."""
    parts = unicodedata.normalize("NFC", name).casefold().replace("\\", "/").split("/")
    return tuple(part for part in parts if part not in ("", ".")) or ("",)


def _spellings(path: Path) -> list[Parts]:
    parts = _loose(str(path))
    stem, dot, suffix = parts[-1].rpartition(".")
    return [parts, (*parts[:-1], stem)] if dot + suffix in IMAGE_SUFFIXES else [parts]
