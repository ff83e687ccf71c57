"""A caption in a text file beside its image, under the name that `load_dataset` looks for."""

import collections
import functools
import os
from pathlib import Path
from typing import NamedTuple

from mtsm.datasets.cleaning import Cleaner
from mtsm.datasets.formats import sidecars
from mtsm.errors import DatasetError, ImageError, NoRoomError
from mtsm.images.finding import is_image_file
from mtsm.inference.caption import Caption, Result
from mtsm.outputs.writer import JobOptions, Writer, stored_caption
from mtsm.utils.files import is_read_only, no_room_as_error, printable, replacing
from mtsm.utils.signals import uninterrupted

_BLANK = b" \t\r\n\0\xef\xbb\xbf\xff\xfe"  # With the byte-order marks that Notepad leaves.


class _Folder(NamedTuple):
    texts: dict[Path, list[Path]]  # Each image's, the one that is read first.
    stems: collections.Counter[str]  # How many images each could stand for.


class Sidecars(Writer):
    """The writer of `--sidecars`. It lists each folder once."""

    def __init__(self, path: None, options: JobOptions) -> None:
        super().__init__(path, options)
        self._folder = functools.cache(_list)

    def caption_of(self, name: str) -> Caption | None:
        try:
            texts = Cleaner()(sidecars.captions_in(self._texts(Path(name)), None)[1])
        except DatasetError as error:
            raise ImageError(f"The sidecar of {name} is left alone. {error}") from None
        return stored_caption(*texts) if texts else None

    def add(self, name: str, result: Result) -> None:
        if isinstance(result, ImageError):
            return
        image = Path(name)
        is_shared = self._folder(image.parent).stems[image.stem.casefold()] > 1
        own = [path for path in self._texts(image) if not is_shared or path.stem == image.name]
        path = own[0] if own else image.with_name(f"{image.name if is_shared else image.stem}.txt")
        try:
            with no_room_as_error(path), uninterrupted():
                self._write(path, printable(result.text) + "\n", was_there=bool(own))
        except NoRoomError:
            raise
        except OSError as error:
            raise ImageError(f"{path} cannot be written: {error.strerror}.") from None

    def _write(self, path: Path, text: str, was_there: bool) -> None:
        # A person may have written one since the folder was listed.
        is_taken = path.exists() and path.read_bytes().strip(_BLANK)
        if is_taken and not (was_there and self.options.overwrite):
            return
        if is_read_only(path):
            raise ImageError(f"{path} is read-only.")
        with replacing(path) as scratch:
            scratch.write_text(text, "utf-8")

    def _texts(self, image: Path) -> list[Path]:
        return self._folder(image.parent).texts.get(image, [])


def _list(folder: Path) -> _Folder:
    try:
        paths = [folder / name for name in os.listdir(folder)]  # noqa: PTH208
    except (OSError, ValueError):  # The image's own error says why.
        paths = []
    others = (path for path in paths if path.suffix.lower() not in sidecars.TEXT_SUFFIXES)
    images = filter(is_image_file, others)
    stems = (stem for path in images for stem in {path.stem.casefold(), path.name.casefold()})
    return _Folder(sidecars.pair_up(paths), collections.Counter(stems))
