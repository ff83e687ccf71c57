"""A caption in a text file beside its image, under the name that `load_dataset` looks for."""

from collections.abc import Iterator
from pathlib import Path

from mtsm.datasets.cleaning import Cleaner, split_into_captions
from mtsm.datasets.formats.sidecars import RECORD_ATTRIBUTE, TEXT_SUFFIXES, author_of
from mtsm.datasets.reading import read_exact_text
from mtsm.errors import DatasetError
from mtsm.images.stems import Folders, is_for_all
from mtsm.images.stored_caption import UNREADABLE, Author, Reviewed, StoredCaption
from mtsm.outputs.writer import FilePerImage, JobOptions, Merged
from mtsm.utils.files import is_file, printable
from mtsm.utils.user_files import Version, replace_file


class Sidecars(FilePerImage):
    """The writer of `--sidecars`. Trainers read the whole file, so the record is an attribute."""

    def __init__(self, path: None, options: JobOptions) -> None:
        super().__init__(path, options)
        self._folders = Folders()

    def place_for(self, image: Path) -> Path:
        files = self._files(image)
        if written := [x for x in files if _stored(x).text] or files:
            return written[0]
        is_shared = self._folders.namesakes(image) or is_file(image.with_name(image.stem))
        return image.with_name(f"{image.name if is_shared else image.stem}.txt")

    def read_at(self, place: Path, image: Path) -> Iterator[StoredCaption]:
        return map(_stored, dict.fromkeys([place, *self._files(image)]))

    def write(self, place: Path, image: Path, merged: Merged, version: Version) -> None:
        data, record = f"{printable(merged.after.text)}\n", str(merged.after.author)
        attribute = RECORD_ATTRIBUTE, record.encode()
        replace_file(place, data.encode(), version, like=image, attribute=attribute)

    def _files(self, image: Path) -> list[Path]:
        """Return the image's text files, in the order in which a data set prefers them."""
        if not image.name:
            return []
        pictures = [image, *(x for x in self._folders.namesakes(image) if x.stem == image.stem)]
        named = (
            self._folders.sidecar(image, stem, suffix)
            for stem in (image.name, image.stem)
            for suffix in TEXT_SUFFIXES
        )
        return [
            x for x in filter(is_file, named) if x.stem == image.name or is_for_all(x, pictures)
        ]


def _stored(path: Path) -> StoredCaption:
    try:
        text = read_exact_text(path).strip("\0 \t\n") if is_file(path) else ""
    except DatasetError:
        return StoredCaption(UNREADABLE, author=Author.of(UNREADABLE, "", Reviewed.UNKNOWN))
    if not (author := author_of(path)).is_about(text):
        text = next(iter(Cleaner()(split_into_captions(text))), text)
    return StoredCaption(text, author=author)
