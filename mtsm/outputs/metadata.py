"""Captions where photo apps look for them: in an XMP sidecar, or inside the photo."""

import logging
import math
from pathlib import Path

from mtsm.errors import ImageError
from mtsm.images.finding import is_raw
from mtsm.images.metadata.library import Change, Library
from mtsm.inference.caption import Caption, Result
from mtsm.outputs.writer import JobOptions, Writer, stored_caption
from mtsm.utils.files import is_file

logger = logging.getLogger(__name__)


class XmpSidecars(Writer):
    """The writer of `--xmp`."""

    def __init__(self, path: None, options: JobOptions) -> None:
        super().__init__(path, options)
        self.library = Library()

    def place_for(self, photo: Path) -> Path:
        """Return the file that gets the photo's description."""
        return self.library.sidecar_of(photo)

    def caption_of(self, name: str) -> Caption | None:
        """A person's description counts wherever it is, and mtsm's own only in its place."""
        place = self.place_for(Path(name))
        found = (
            x for path, x in self.library.descriptions(Path(name)) if path == place or not x.model
        )
        return next((stored_caption(one.text) for one in found), None)

    def draft_of(self, name: str) -> str | None:
        found = [one for _, one in self.library.descriptions(Path(name))]
        return found[0].text if found and all(one.model for one in found) else None

    def add(self, name: str, result: Result) -> None:
        if isinstance(result, Caption):
            # A caption from a table or another output has no score, and its model is not known.
            model = "unknown" if math.isnan(result.score) else self.options.model
            self._write(Path(name), Change(result.text, result.keywords or (), model))

    def add_reviewed(self, name: str, caption: Caption) -> None:
        self._write(Path(name), Change(caption.text, caption.keywords or (), "none", True))

    def add_keywords(self, name: str, caption: Caption) -> None:
        if caption.keywords:
            self._write(Path(name), Change(None, caption.keywords))

    def finish(self) -> None:
        self.library.close()

    def _write(self, photo: Path, change: Change) -> None:
        if not is_file(photo):
            raise ImageError(f"{photo} is no file, so it cannot have a description.")
        # The twins come first, since a job that is run again goes by the photo.
        for twin in self.library.raw_twins(photo):
            is_free = self.options.overwrite or all(
                x.model for _, x in self.library.descriptions(twin)
            )
            self.library.write(
                self.place_for(twin), twin, change if is_free else change._replace(text=None)
            )
        self.library.write(self.place_for(photo), photo, change)


class Embedded(XmpSidecars):
    """The writer of `--embed`."""

    _raw_files = 0

    def place_for(self, photo: Path) -> Path:
        return self.library.sidecar_of(photo, as_lightroom=True) if is_raw(photo) else photo

    def finish(self) -> None:
        super().finish()
        if self._raw_files:
            logger.info("Raw files are never changed, so they got a sidecar: %d.", self._raw_files)

    def _write(self, photo: Path, change: Change) -> None:
        super()._write(photo, change)
        self._raw_files += is_raw(photo) + len(self.library.raw_twins(photo))
