"""A library's photos with their sidecars: reading their captions, and writing them safely."""

import functools
from collections.abc import Iterator
from pathlib import Path

from mtsm.errors import ImageError
from mtsm.images.finding import is_raw
from mtsm.images.metadata import descriptions, survival, takeout, xmp_sidecars
from mtsm.images.metadata.keywords import BroaderTerms, keyword_values, keywords_in
from mtsm.images.metadata.tool import ExifTool, RefusalError, Tags
from mtsm.images.stems import Folders, is_for_all, is_same_shot
from mtsm.images.stored_caption import Reviewed, StoredCaption, most_telling
from mtsm.utils.files import is_file
from mtsm.utils.user_files import Version, version_of

_IPTC_DIGEST = "Photoshop:IPTCDigest"


class Library:
    """It must be closed. One that writes keywords is told their broader terms."""

    def __init__(self, broader: BroaderTerms = lambda _: ()) -> None:
        self._broader = broader
        self.folders, self._tool = Folders(), ExifTool()
        self._read_version = functools.lru_cache(maxsize=16)(self._read)
        self._takeout_files = functools.lru_cache(maxsize=64)(_takeout_files)
        self._has_short_name = functools.lru_cache(maxsize=16)(self._owns_stem)

    def close(self) -> None:
        """End ExifTool."""
        self._tool.close()

    def sidecar_of(self, photo: Path, *, as_lightroom: bool = False) -> Path:
        """Return the sidecar to write. A second beside the first would hide that one's edits."""
        full, *short = self._sidecars(photo)
        # Beside a raw file, `dog.xmp` holds that one's edits.
        if not short or is_file(full) or self.folders.raw_twins(photo):
            return full
        return short[0] if as_lightroom or is_file(short[0]) else full

    def captions(self, photo: Path, place: Path | None = None) -> Iterator[StoredCaption]:
        """Yield all that is stored of the photo, beginning with what `place` holds."""
        paths = dict.fromkeys(filter(None, [place, *self._sidecars(photo), photo]))
        found = self._captions_in(next(iter(paths)), photo)
        # With a record of its own, the first needs no other file to be read.
        is_known = found[0].reviewed in (Reviewed.NO, Reviewed.YES)
        if is_known:
            yield found[0]
        for path in filter(is_file, list(paths)[1:]):
            found += self._captions_in(path, photo)
        found.append(descriptions.described(self._takeout_text(photo), self._tags(photo)))
        yield from (one.attributed(found) for one in found[is_known:])

    def changed(self, path: Path, photo: Path, old: StoredCaption, new: StoredCaption) -> bytes:
        """Return the bytes of the photo or its sidecar with a new caption, once they read back.

        Raises:
            RefusalError: If anything else in the file would change.
        """
        is_photo, tags = path == photo, self._tags(path)
        is_new, photo_tags = not tags, {} if is_photo else self._tags(photo)
        values: dict[str, str | list[str]] = {}
        if is_photo:
            data = path.read_bytes()
            survival.require_embeddable(data, tags, self._tool.version)
        elif not is_new:
            data = xmp_sidecars.as_utf8(path.read_bytes())
        else:
            has_xmp = any(name.startswith("XMP") for name in photo_tags)
            data = self._tool.sidecar_from(photo, xmp_sidecars.NOT_FOR_SIDECARS) if has_xmp else b""
            tags = self._tool.read(data) if data else {}
            values |= xmp_sidecars.older_values(photo_tags)

        if new.text != old.text:
            values.pop(descriptions.DESCRIPTION, None)
            values |= descriptions.text_values(new.text, tags, photo_tags)
        values |= descriptions.record_values(old, new, tags)
        if is_new or old.with_keywords(new.keywords, new.author.keywords) != old:
            values |= keyword_values(old, new, tags, photo_tags, self._broader)
        # The digest tells Adobe's programs that IPTC holds no later edit than XMP does.
        is_in_step = tags.get(_IPTC_DIGEST, "") == tags.get("File:CurrentIPTCDigest")
        renewed = {_IPTC_DIGEST: "new"} if is_in_step and descriptions.IPTC in values else {}

        copy = self._tool.changed(data, values | renewed)
        if is_photo:
            survival.require_same_picture(data, copy)
        else:
            copy = xmp_sidecars.with_empty_lists(copy, data, tags)
        found = self._tool.read(copy)
        digests = {name: str(found.get("File:CurrentIPTCDigest", "")) for name in renewed}
        survival.require_same_tags(tags, found, values | digests)
        return copy

    def _captions_in(self, path: Path, photo: Path) -> list[StoredCaption]:
        """Return the file's main text with its keywords, and then each of its texts."""
        first = most_telling(texts := descriptions.descriptions_in(tags := self._tags(path)))
        if not first.reviewed:  # The record still knows the model's text, should it come back.
            first = first.with_text(first.text, descriptions.author_in(tags))
        listed = tags or self._tags(photo)  # A new sidecar will begin with the photo's keywords.
        record = descriptions.author_in(listed).keywords
        return [first.with_keywords(keywords_in(listed), record), *texts]

    def _tags(self, path: Path) -> Tags:
        return self._read_version(path, version_of(path)) if is_file(path) else {}

    def _read(self, path: Path, version: Version) -> Tags:
        try:
            if path.suffix.lower() != ".xmp":
                return self._tool.read(path)
            data = xmp_sidecars.as_utf8(stored := path.read_bytes())
            return self._tool.read(path if data == stored else data) if data else {}
        except (RefusalError, OSError) as error:
            reason = getattr(error, "strerror", None) or error
            raise ImageError(f"The metadata of {path} cannot be read: {reason}.") from None

    def _sidecars(self, photo: Path) -> list[Path]:
        """Return `dog.jpg.xmp`, and `dog.xmp` unless that may be another picture's."""
        stems = [photo.name, photo.stem] if self._has_short_name(photo) else [photo.name]
        return [self.folders.sidecar(photo, stem, ".xmp") for stem in stems]

    def _owns_stem(self, photo: Path) -> bool:
        pictures = [photo, *self.folders.namesakes(photo)]
        if len(raws := list(filter(is_raw, pictures))) == 1:  # Lightroom has none for others.
            return is_raw(photo) or is_same_shot(raws[0], photo)
        return is_for_all(self.folders.sidecar(photo, photo.stem, ".xmp"), pictures)

    def _takeout_text(self, photo: Path) -> str:
        files = self._takeout_files(photo.parent)
        # Its name may lack the suffix that tells two pictures apart. Its title has it.
        others = [other.name for other in self.folders.namesakes(photo)]
        for path in filter(None, map(files.get, takeout.keys_of_photo(photo) if files else ())):
            document = takeout.read(path)
            if (text := takeout.description_in(document)) and document.get("title") not in others:
                return text
        return ""


def _takeout_files(folder: Path) -> dict[takeout.Key, Path]:
    return {takeout.key_of_json(path): path for path in folder.glob("*.json") if is_file(path)}
