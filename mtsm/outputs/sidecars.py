"""A caption in a text file beside its image, under the name that `load_dataset` looks for."""

import collections
import functools
import logging
import os
from pathlib import Path

from mtsm.datasets.formats.sidecars import TEXT_SUFFIXES
from mtsm.errors import ImageError, NoRoomError
from mtsm.images.loading import is_image_file
from mtsm.inference.caption import Result
from mtsm.outputs.writer import JobOptions, Writer
from mtsm.utils.files import no_room_as_error, printable
from mtsm.utils.signals import uninterrupted

logger = logging.getLogger(__name__)


class Sidecars(Writer):
    """Finds and writes sidecars. It lists each folder once."""

    def __init__(self, path: None, options: JobOptions) -> None:
        super().__init__(path, options)
        self._listing, self._kept = functools.lru_cache(maxsize=64)(_listing), 0

    def has_caption(self, name: str) -> bool:
        texts = self._listing((image := Path(name)).parent)[1]
        return image.name in texts or self._stem(image) in texts

    def add(self, name: str, result: Result) -> None:
        if isinstance(result, ImageError):
            return
        try:
            self._kept += self.has_caption(name) or not self._write(Path(name), result.text)
        except NoRoomError:
            raise
        except OSError as error:
            raise ImageError(
                f"The sidecar of {name} cannot be written: {error.strerror}."
            ) from None

    def finish(self, is_whole: bool) -> None:
        if self._kept:
            logger.warning("Sidecars that were there already, and stay: %d.", self._kept)

    def _write(self, image: Path, caption: str) -> bool:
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
