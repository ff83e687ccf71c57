"""A caption in a text file beside its image, under the name that `load_dataset` looks for."""

import collections
import functools
import os
from pathlib import Path

from mtsm.datasets.sidecars import TEXT_SUFFIXES
from mtsm.images.loading import is_image_file
from mtsm.utils.files import no_room_as_error, printable
from mtsm.utils.signals import uninterrupted


class Sidecars:
    """Finds and writes sidecars. It lists each folder once."""

    def __init__(self) -> None:
        self._listing = functools.lru_cache(maxsize=64)(_listing)

    def exists(self, image: Path) -> bool:
        """Say whether the image has one, with either suffix and in any letter case."""
        texts = self._listing(image.parent)[1]
        return image.name in texts or self._stem(image) in texts

    def write(self, image: Path, caption: str) -> bool:
        """Write one unless there is one already, and say whether it was written."""
        if self.exists(image):
            return False
        path = image.with_name(f"{self._stem(image)}.txt")
        with no_room_as_error(path), uninterrupted():
            try:
                file = path.open("x", encoding="utf-8")
            except FileExistsError:
                return False
            try:
                with file:
                    file.write(printable(caption) + "\n")
            except OSError:
                path.unlink()  # Half a caption would pass for a whole one the next time.
                raise
        return True

    def _stem(self, image: Path) -> str:
        is_shared = self._listing(image.parent)[0][image.stem.casefold()] > 1
        return image.name if is_shared else image.stem


def _listing(folder: Path) -> tuple[collections.Counter[str], set[str]]:
    """Return how many images each stem could stand for, and the stems of the text files."""
    paths = list(folder.iterdir()) if os.path.isdir(folder) else []  # noqa: PTH112
    texts = {path for path in paths if path.suffix.lower() in TEXT_SUFFIXES}
    images = [path for path in paths if path not in texts and is_image_file(path)]
    stems = (stem for path in images for stem in {path.stem.casefold(), path.name.casefold()})
    return collections.Counter(stems), {path.stem for path in texts}
