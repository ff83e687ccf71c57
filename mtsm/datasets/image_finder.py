"""Find the files that a caption file's image names stand for."""

import collections
from collections.abc import Sequence
from pathlib import Path, PurePath

from mtsm.datasets.dataset import Record
from mtsm.datasets.splits import split_in_name
from mtsm.errors import DatasetError
from mtsm.images import walk_files

# Folders that may hold caption files alone, with the images beside them rather than inside.
_CAPTION_FOLDERS = ("annotation", "caption", "flickr8k_text")


def usual_roots(caption_file: Path) -> list[Path]:
    """Return the folders under which a caption file's images may be, the likeliest first."""
    folder = caption_file.parent
    if folder.absolute().name.lower().startswith(_CAPTION_FOLDERS):
        return [folder, folder.parent if folder.name else folder.absolute().parent]
    return [folder]


class ImageFinder:
    """Looks for the records' images in every folder under the first root that has any of them."""

    def __init__(self, roots: Sequence[Path], records: Sequence[Record]) -> None:
        self._claims = {(record.name, record.split) for record in records}
        names = {record.name for record in records}
        self._uses = collections.Counter(PurePath(name).name for name in names)
        self._paths: dict[str, list[Path]] = collections.defaultdict(list)
        for root in roots:
            self.root = root
            for path in walk_files(root):
                if path.name in self._uses:
                    self._paths[path.name].append(path)
            if self._paths:
                break

    def find(self, record: Record) -> Path:
        """Return the image's path, or where it would be expected if it is missing."""
        name = PurePath(record.name)
        named = self._paths.get(name.name, [])
        if self.root / name in named or name.is_absolute() or ".." in name.parts:
            return self.root / name
        found = [path for path in named if path.parts[-len(name.parts) :] == name.parts]
        if not found and self._uses[name.name] == 1:
            # COCO's images are often kept in one flat folder, without Karpathy's `filepath`.
            found = [path for path in named if not self._splits_of(path)]
        found = [path for path in found if not self._is_anothers(path, record)]
        if len(found) > 1:
            found = [path for path in found if record.split in self._splits_of(path)] or found
        if len(found) > 1 and len({path.resolve() for path in found}) > 1:
            raise DatasetError(
                f"The image {name} could be {found[0]} or {found[1]}. "
                "Name the right folder with --images."
            )
        return found[0] if found else self.root / name

    def _is_anothers(self, path: Path, record: Record) -> bool:
        """Say whether the file is in the folder of another split that has an image of its name."""
        splits = self._splits_of(path)
        claimed = any((record.name, split) in self._claims for split in splits)
        return claimed and record.split not in splits

    def _splits_of(self, path: Path) -> set[str]:
        folders = path.parts[len(self.root.parts) : -1]
        return set(filter(None, map(split_in_name, folders)))
