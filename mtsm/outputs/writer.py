"""The writer seam: one output of a job."""

import contextlib
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mtsm.errors import ImageError, NoRoomError
from mtsm.images.finding import Exclusion, is_photo, is_raw
from mtsm.images.stored_caption import UNKNOWN_MODEL, StoredCaption
from mtsm.inference.caption import Candidate, Caption, Result
from mtsm.outputs.merge import Overwrite, merge
from mtsm.settings.groups import DecodeSettings
from mtsm.utils.files import is_file, is_read_only
from mtsm.utils.user_files import ChangedError, Version, version_of
from mtsm.vision.regions import Regions

_NO_REGIONS = Regions(np.zeros((0, 4)), [], np.zeros(0), np.zeros((0, 0)))
_TRIES = 3


class JobOptions(NamedTuple):
    """What a job's writers all follow.

    Attributes:
        check: Captions have a `match` and a `review`.
        with_candidates: Each of an image's captions is written, and not only the best.
        precision: The runtime's, which `--check` follows.
        model: The name in the record of authorship.
    """

    overwrite: Overwrite = Overwrite.NOTHING
    skip_existing: bool = False
    check: bool = False
    with_candidates: bool = False
    precision: str = "float32"
    model: str = UNKNOWN_MODEL
    exclusion: Exclusion = Exclusion()


class Merged(NamedTuple):
    """What an output held before it was offered a caption, and what it holds now."""

    before: StoredCaption
    after: StoredCaption


class Writer:
    """A subclass writes `add`, and gets a line in `WRITERS`.

    Args:
        path: Its file, if its option takes one.
    """

    def __init__(self, path: Any, options: JobOptions) -> None:
        self.path: Path = path
        self.options = options

    def wanted_options(self, decoding: DecodeSettings) -> dict[str, Any]:
        """Return the options of `caption` that it would use, if the runtime has them."""
        return {}

    def add(self, name: str, result: Result) -> bool | None:
        """Take an image's caption or error. Return True if an earlier caption stays in its place.

        To fail this image alone, raise ImageError.
        """
        raise NotImplementedError

    def finish(self) -> None:
        """Write what is left, also when the job was stopped."""


class CaptionStore(Writer):
    """An output that can be read back, so that `merge` decides what it takes."""

    holds_keywords = False

    def read(self, name: str) -> Iterator[StoredCaption]:
        """Yield what it holds for an image, and then what the files beside that hold."""
        raise NotImplementedError

    def offer(self, name: str, new: StoredCaption, details: Caption | None = None) -> Merged:
        """Merge a caption into what it holds. `details` has the text's score and the like."""
        raise NotImplementedError

    def add(self, name: str, result: Result) -> bool:
        if isinstance(result, ImageError):
            return False
        new = StoredCaption.generated(result.text, result.keywords, self.options.model)
        before, after = self.offer(name, new, result)
        return not after.says(new.text) or (before.says(new.text) and not self.options.overwrite)

    def held(self, caption: StoredCaption) -> StoredCaption:
        """Return as much of a caption as it can hold."""
        return caption if self.holds_keywords else caption.with_keywords((), None)


class FilePerImage(CaptionStore):
    """It writes in or beside each image, and decides on what is there at that moment."""

    def __init__(self, path: None, options: JobOptions) -> None:
        super().__init__(path, options)
        self._started_ns = time.time_ns()

    def place_for(self, image: Path) -> Path:
        """Return the file that gets the image's caption."""
        raise NotImplementedError

    def read_at(self, place: Path, image: Path) -> Iterator[StoredCaption]:
        """Do what `read` does."""
        raise NotImplementedError

    def write(self, place: Path, image: Path, merged: Merged, version: Version) -> None:
        """Write with `replace_file`, which raises if the file no longer has this version."""
        raise NotImplementedError

    def read(self, name: str) -> Iterator[StoredCaption]:
        return self.read_at(self.place_for(Path(name)), Path(name))

    def offer(self, name: str, new: StoredCaption, details: Caption | None = None) -> Merged:
        return self.offer_at(self.place_for(Path(name)), Path(name), new)

    def offer_at(self, place: Path, image: Path, new: StoredCaption) -> Merged:
        """Do what `offer` does, with this file."""
        for _ in range(_TRIES):
            version = version_of(place)
            overwrite = self.options.overwrite.since_start(version.changed_ns > self._started_ns)
            stored, *beside = self.read_at(place, image)
            merged = Merged(stored, merge(stored, self.held(new), overwrite, beside))
            with contextlib.suppress(ChangedError):
                if merged.after != stored:
                    self._write(place, image, merged, version)
                return merged
        raise ImageError(f"{place} is left alone, since another program keeps changing it.")

    def _write(self, place: Path, image: Path, merged: Merged, version: Version) -> None:
        if not (is_file(image) and (is_raw(image) or is_photo(image))):
            raise ImageError(f"{image} is not an image file, so it cannot have a description.")
        if is_read_only(place):
            raise ImageError(f"{place} is read-only.")
        try:
            self.write(place, image, merged, version)
        except NoRoomError:
            raise
        except OSError as error:
            raise ImageError(f"{place} cannot be written: {error.strerror}.") from None


def bare_caption(*texts: str, **details: Any) -> Caption:
    """Return a caption that no search has just made, so that it has no score and no regions."""
    candidates = tuple(Candidate(text, math.nan) for text in texts)
    return Caption(*candidates[0], _NO_REGIONS, candidates, **details)
