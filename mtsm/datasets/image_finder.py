"""Find the file that a caption file's image name stands for."""

import collections
import functools
from pathlib import Path, PurePath

from mtsm.datasets.splits import split_in_name
from mtsm.errors import DatasetError
from mtsm.images import walk_files

# Folders that hold caption files alone, with the images beside them rather than inside.
_CAPTION_FOLDERS = ("annotation", "caption", "flickr8k_text")


def image_root(caption_file: Path) -> Path:
    """Return the folder under which a caption file's images usually are."""
    folder = caption_file.parent
    if folder.absolute().name.lower().startswith(_CAPTION_FOLDERS):
        return folder.parent if folder.name else folder.absolute().parent
    return folder


class ImageFinder:
    """Looks for images in `root`, and then in every folder under it."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._usual_folder = root

    def find(self, name: str, split: str | None) -> Path:
        """Return the image's path, or where it would be expected if it is missing."""
        if self.root / name in self._by_file_name.get(PurePath(name).name, ()):
            return self.root / name
        parts = PurePath(name).parts
        named = self._by_file_name.get(PurePath(name).name, [])
        found = [path for path in named if path.parts[-len(parts) :] == parts]
        if not found and len(parts) > 1:
            if PurePath(name).is_absolute() or ".." in parts:
                return self.root / name
            # COCO's images are often kept in one flat folder, without Karpathy's `filepath`.
            found = [path for path in named if not self._splits_of(path)]
        if len(found) > 1 and split:
            found = [path for path in found if split in self._splits_of(path)] or found
        if len({path.resolve() for path in found} if len(found) > 1 else found) > 1:
            raise DatasetError(
                f"The image {name} could be {found[0]} or {found[1]}. "
                "Name the right folder with --images."
            )
        if not found:
            return (self._usual_folder if len(parts) == 1 else self.root) / name
        self._usual_folder = found[0].parent
        return found[0]

    def _splits_of(self, path: Path) -> set[str]:
        return set(filter(None, map(split_in_name, path.parent.relative_to(self.root).parts)))

    @functools.cached_property
    def _by_file_name(self) -> dict[str, list[Path]]:
        paths = collections.defaultdict(list)
        for path in walk_files(self.root):
            paths[path.name].append(path)
        return dict(paths)
