"""Captions where photo apps look for them: in an XMP sidecar, or inside the photo."""

import logging
from collections.abc import Iterator
from pathlib import Path

from mtsm.concepts.vocabulary import broader_terms
from mtsm.errors import ImageError
from mtsm.images.finding import is_raw
from mtsm.images.metadata.library import Library
from mtsm.images.metadata.tool import RefusalError
from mtsm.images.stored_caption import StoredCaption
from mtsm.inference.caption import Caption
from mtsm.outputs.merge import merge
from mtsm.outputs.writer import FilePerImage, JobOptions, Merged
from mtsm.utils.files import one_line
from mtsm.utils.user_files import Version, replace_file

logger = logging.getLogger(__name__)


class XmpSidecars(FilePerImage):
    """The writer of `--xmp`."""

    holds_keywords = True

    def __init__(self, path: None, options: JobOptions) -> None:
        super().__init__(path, options)
        self.library = Library(broader_terms)

    def place_for(self, image: Path) -> Path:
        return self.library.sidecar_of(image)

    def read_at(self, place: Path, image: Path) -> Iterator[StoredCaption]:
        return self.library.captions(image, place)

    def offer(self, name: str, new: StoredCaption, details: Caption | None = None) -> Merged:
        # The twins come first, since a job that is run again goes by the photo.
        for twin in self.library.folders.raw_twins(Path(name)):
            if not self.options.exclusion(twin):
                allowed = merge(StoredCaption(), new, self.options.overwrite, [*self.read(name)])
                super().offer(str(twin), new.with_text(allowed.text, allowed.author))
        return super().offer(name, new)

    def write(self, place: Path, image: Path, merged: Merged, version: Version) -> None:
        try:
            data = self.library.changed(place, image, *merged)
        except RefusalError as error:
            if place == image:
                raise
            raise ImageError(f"{place} cannot be written: {error}.") from None
        # Apps learn from a sidecar's time that it has changed.
        replace_file(place, data, version, keeps_time=place == image, like=image)

    def finish(self) -> None:
        self.library.close()


class Embedded(XmpSidecars):
    """The writer of `--embed`. A photo that might not survive it whole gets a sidecar."""

    _raw_files = _other_files = 0

    def place_for(self, image: Path) -> Path:
        return self.library.sidecar_of(image, as_lightroom=True) if is_raw(image) else image

    def offer_at(self, place: Path, image: Path, new: StoredCaption) -> Merged:
        try:
            merged = super().offer_at(place, image, new)
            self._raw_files += is_raw(image) and merged.after != merged.before
        except RefusalError as reason:
            merged = super().offer_at(self.library.sidecar_of(image, as_lightroom=True), image, new)
            if merged.after != merged.before:
                logger.warning("%s gets a sidecar: %s.", one_line(str(image)), reason)
                self._other_files += 1
        return merged

    def finish(self) -> None:
        super().finish()
        if self._raw_files:
            logger.info("Raw files are never changed, so they got a sidecar: %d.", self._raw_files)
        if self._other_files:
            logger.warning(
                "Photos that cannot be changed safely, so they got a sidecar: %d.",
                self._other_files,
            )
