"""A library's photos with their sidecars: reading descriptions, and writing them safely."""

import collections
import functools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mtsm.errors import ImageError, NoRoomError
from mtsm.images.finding import IMAGE_SUFFIXES, RAW_SUFFIXES, is_raw, is_twin
from mtsm.images.loading import load_image
from mtsm.images.metadata import original_key
from mtsm.images.metadata.descriptions import (
    Description,
    adding,
    describing,
    description_in,
    has_values,
)
from mtsm.images.metadata.tool import ExifTool, Tags
from mtsm.utils.files import is_file, is_read_only, no_room_as_error
from mtsm.utils.swapping import swap_in, version_of

# ExifTool's names. It could write to raw files too, and then their makers' programs may not.
_EMBEDDABLE = re.compile(r"JPEG|MPO|A?PNG|TIFF|(Extended )?WEBP.*|HEI[CF]|AVIF")
# What moves or is renewed when a file is rewritten.
_MAY_CHANGE = re.compile(
    r"SourceFile|(ExifTool|File|RIFF|XMP-x):.*|.*(Offsets?|Start|Padding)|QuickTime:MediaData.*"
)


class Change(NamedTuple):
    """What to write. Without a text, only keywords are added."""

    text: str | None
    keywords: Sequence[str] = ()
    model: str = ""
    is_reviewed: bool = False


class Library:
    """It lists each folder once, and must be closed."""

    def __init__(self) -> None:
        self._tool, self._by_stem = ExifTool(), functools.lru_cache(maxsize=64)(_by_stem)
        self._tags = functools.lru_cache(maxsize=8)(lambda path, _: self._tool.read(path))

    def close(self) -> None:
        """End ExifTool."""
        self._tool.close()

    def descriptions(self, photo: Path) -> Iterator[tuple[Path, Description]]:
        """Yield each file that describes the photo, and its description. Sidecars come first."""
        for path in filter(is_file, [*self._sidecars(photo), photo]):
            if description := description_in(self._read(path)):
                yield path, description

    def sidecar_of(self, photo: Path, *, as_lightroom: bool = False) -> Path:
        """Return the sidecar to write. A second beside the first would hide that one's edits."""
        full, short = self._sidecars(photo)
        others = (x for x in self._siblings(photo) if x != photo)
        rivals = RAW_SUFFIXES | (frozenset() if is_raw(photo) else IMAGE_SUFFIXES)
        is_own = not any(path.suffix.lower() in rivals for path in others)
        return short if is_own and not is_file(full) and (as_lightroom or is_file(short)) else full

    def raw_twins(self, photo: Path) -> list[Path]:
        """Return the raw files that a camera wrote together with a photo."""
        return list(filter(is_raw, self._siblings(photo))) if is_twin(photo) else []

    def write(self, path: Path, photo: Path, change: Change) -> None:
        """Change the photo or its sidecar, once a copy with the change has been read back."""
        try:
            with no_room_as_error(path):
                self._write(path, photo, change)
        except NoRoomError:
            raise
        except OSError as error:
            raise ImageError(f"{path} cannot be written: {error.strerror}.") from None

    def _write(self, path: Path, photo: Path, change: Change) -> None:
        version, is_photo = version_of(path), path == photo
        tags = self._read(path) if path.exists() or is_photo else {}
        if is_photo and not _EMBEDDABLE.fullmatch(kind := tags.get("File:FileType", "unknown")):
            raise ImageError(f"{path} is {kind}, which gets no description inside. Use --xmp.")
        hidden = self._read(photo) if change.keywords and not is_photo else {}
        values: dict[str, str | list[str]] = {**adding(tags, change.keywords, hidden)}
        deleted: list[str] = []
        if change.text is not None:
            texts, deleted = describing(tags, change.text, change.model, change.is_reviewed)
            values |= texts
        if has_values(tags, values) and change.text is None:
            return
        if is_read_only(path):
            raise ImageError(f"{path} is read-only.")
        values |= {original_key.TAG: original_key.unsealed_value(path)} if is_photo else {}
        copy = self._tool.changed_copy(path, values, deleted)
        if tags and not is_photo:
            copy.write_bytes(_with_empty_lists(copy.read_bytes(), path.read_bytes(), tags))
        found = self._tool.read(copy)
        written = {*deleted, *(name.removesuffix("-x-default") for name in values)}
        others = (name for name in tags.keys() - written if not _MAY_CHANGE.fullmatch(name))
        if lost := sorted(name for name in others if found.get(name, "") != tags[name]):
            raise ImageError(f"{path} is left alone, since writing would change its {lost[0]}.")
        data = original_key.sealed(copy.read_bytes())
        is_same = not is_photo or np.array_equal(load_image(path, 64), load_image(data, 64))
        if not (is_same and has_values(found, values)):
            raise ImageError(f"{path} is left alone, since a changed copy did not read back right.")
        # Apps learn from a sidecar's time that it has changed.
        if not swap_in(path, data, version, keeps_time=is_photo):
            raise ImageError(f"{path} is left alone, since another program has just changed it.")

    def _read(self, path: Path) -> Tags:
        return self._tags(path, version_of(path))

    def _siblings(self, photo: Path) -> list[Path]:
        return self._by_stem(photo.parent).get(photo.stem.casefold(), [])

    def _sidecars(self, photo: Path) -> list[Path]:
        """Return `dog.jpg.xmp` and `dog.xmp`, in the case that they have if they are there."""

        def named(stem: str) -> Path:
            listed = self._by_stem(photo.parent).get(stem.casefold(), [])
            own = (x for x in listed if x.stem == stem and x.suffix.lower() == ".xmp")
            return next(own, photo.with_name(f"{stem}.xmp"))

        return [named(photo.name), named(photo.stem)]


def _with_empty_lists(new: bytes, old: bytes, tags: Tags) -> bytes:
    """ExifTool drops them, and darktable writes one for a photo without masks."""
    empty = {name.lower().encode() for name, value in tags.items() if value == ""}
    for found in re.finditer(rb"<((\w+):\w+)>\s*<rdf:(?:Seq|Bag) ?/>\s*</\1>", old):
        namespace = re.search(rb"xmlns:%b=(['\"]).*?\1" % found[2], old)
        if namespace and b"xmp-" + found[1].lower() in empty and b"<" + found[1] not in new:
            about = b"".join(re.findall(rb"rdf:about='.*?'", new)[:1])
            part = b"<rdf:Description %b %b>%b</rdf:Description>" % (about, namespace[0], found[0])
            new = new.replace(b"</rdf:RDF>", part + b"\n</rdf:RDF>")
    return new


def _by_stem(folder: Path) -> dict[str, list[Path]]:
    found = collections.defaultdict(list)
    for name in sorted(os.listdir(folder)) if os.access(folder, os.R_OK) else ():  # noqa: PTH208
        found[Path(name).stem.casefold()].append(folder / name)
    return found
