"""Find the files that a caption file's image names stand for."""

import collections
import unicodedata
from collections.abc import Sequence
from pathlib import Path, PurePath

from mtsm.datasets.dataset import Record
from mtsm.datasets.splits import split_in_name
from mtsm.errors import DatasetError
from mtsm.files import is_file
from mtsm.images import IMAGE_SUFFIXES, walk_files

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
        self._uses = collections.Counter(_loose(name)[-1] for name in self._names)
        self._paths: dict[str, list[Path]] = collections.defaultdict(list)
        self.root = roots[0]
        if not is_named and all(map(_location, records)):
            return
        for root in roots:
            self.root = root
            for path in walk_files(root):
                for name in self._uses.keys() & _spellings(path):
                    self._paths[name].append(path)
            if self._paths:
                break

    def find(self, record: Record) -> Path:
        """Return the image's path, or where it would be expected if it is missing."""
        if not self._is_named and (location := _location(record)):
            return location
        name, wanted = PurePath(record.name), _loose(record.name)
        expected, named = self.root / name, self._paths.get(wanted[-1], [])
        if expected in named or ((name.is_absolute() or ".." in name.parts) and is_file(expected)):
            return expected
        # Another letter case, or a name without its suffix, counts where the exact name is absent.
        named = [path for path in named if path.name == name.name] or [
            path for path in named if path.name not in self._names
        ]
        depth = len(wanted) - 1
        found = [p for p in named if not depth or _loose(str(p))[-depth - 1 : -1] == wanted[:-1]]
        if not found and self._uses[wanted[-1]] == 1:
            # COCO's images are often kept in one flat folder, without Karpathy's `filepath`.
            found = [path for path in named if not self._splits_of(path)]
        found = [path for path in found if not self._is_anothers(path, record)]
        if len(found) > 1:
            found = [path for path in found if record.split in self._splits_of(path)] or found
        if len(found) > 1 and record.location:
            there = _loose(record.location)[-2:-1]
            found = [path for path in found if _loose(str(path))[-2:-1] == there] or found
        if len(found) > 1 and len({path.resolve() for path in found}) > 1:
            raise DatasetError(
                f"The image {name} could be {found[0]} or {found[1]}. "
                "Name the right folder with --images, or give the whole name in the caption file."
            )
        return found[0] if found else _location(record) or expected

    def _is_anothers(self, path: Path, record: Record) -> bool:
        """Say whether the file is in the folder of another split that has an image of its name."""
        splits = self._splits_of(path)
        claimed = any((record.name, split) in self._claims for split in splits)
        return claimed and record.split not in splits

    def _splits_of(self, path: Path) -> set[str]:
        folders = path.parts[len(self.root.parts) : -1]
        return set(filter(None, map(split_in_name, folders)))


def _location(record: Record) -> Path | None:
    return Path(record.location) if record.location and is_file(record.location) else None


def _loose(name: str) -> list[str]:
    """Return a path's parts as Windows and macOS compare them."""
    parts = unicodedata.normalize("NFC", name).casefold().replace("\\", "/").split("/")
    return [part for part in parts if part not in ("", ".")] or [""]


def _spellings(path: Path) -> set[str]:
    name = _loose(path.name)[-1]
    stem, dot, suffix = name.rpartition(".")
    return {name, stem} if dot + suffix in IMAGE_SUFFIXES else {name}
