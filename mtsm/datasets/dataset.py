"""Images with their captions and splits."""

import collections
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from mtsm.datasets.splits.assignment import SPLITS, canonical_split
from mtsm.errors import DatasetError
from mtsm.images.loading import image_key, reading_position
from mtsm.settings.groups import Style

ImageId = int | str

_ALWAYS_SKIPPABLE = 20  # This many unusable images are tolerated even if they are the majority.


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    """One image as a caption file names it, before its file has been located.

    Attributes:
        group: Images of the same group stay in the same split.
        location: The full path that the caption file gives, if `name` is only part of it.
        alias: What a workbook's cell stores, if it shows `name` in its place.
        listed_id: The id that a table gives it beside its name. Predictions may go by that.
        unreviewed: Those of its captions that a model wrote, or may have, and nobody has reviewed.
        verbatim: Those that mtsm or its review page wrote, which are not to be cleaned.
    """

    name: str
    image_id: ImageId
    split: str | None
    captions: tuple[str, ...]
    group: str | None = None
    location: str | None = None
    alias: str | None = None
    listed_id: str | None = None
    unreviewed: tuple[str, ...] = ()
    verbatim: tuple[str, ...] = ()

    @property
    def reviewed(self) -> tuple[str, ...]:
        """The captions that people wrote or approved."""
        return tuple(text for text in self.captions if text not in self.unreviewed)

    def renamed(self, name: str) -> "Record":
        """Return it under another name. An id that was the name changes with it."""
        if name == self.name:
            return self
        image_id = name if self.image_id == self.name else self.image_id
        return dataclasses.replace(self, name=name, image_id=image_id)

    def joined(self, other: "Record") -> "Record":
        """Return it with the captions of another record of the same image."""
        return dataclasses.replace(
            self,
            captions=self.captions + other.captions,
            unreviewed=self.unreviewed + other.unreviewed,
            verbatim=self.verbatim + other.verbatim,
        )


@dataclasses.dataclass(frozen=True, slots=True)
class Example:
    """One image of a data set.

    Attributes:
        name: The image's path relative to its image folder.
        image_id: Its id in a COCO results file: the data set's id, or else its name.
        split: "train", "val", "test", or None if the data set's lists leave it out.
        captions: As read, stripped of surrounding whitespace. There may be none.
        path: Where the file is, or should have been. For an image in a Parquet or tar file it
            goes on past that file, and `captioner.caption` can read it.
        styles: The style that each caption teaches. It is empty if all are plain sentences.
        hints: What a language model is told of the image in training. With None, and
            `decode.hints`, the recogniser gives them.

    Example:

    ```python
    example = dataset.split("val")[0]
    print(example.captions, captioner.caption([example.path])[0].text)
    ```
    """

    name: str
    image_id: ImageId
    split: str | None
    captions: tuple[str, ...]
    path: Path
    styles: tuple[Style, ...] = dataclasses.field(default=(), repr=False)
    hints: tuple[str, ...] | None = dataclasses.field(default=None, repr=False)

    def key(self) -> str:
        """Return the image's key in a feature store."""
        return image_key(self.path)


@dataclasses.dataclass(frozen=True)
class Dataset:
    """A sequence of `Example`s in name order. `mtsm.load_dataset` makes one.

    Attributes:
        examples: One for each image.
        format: The layout that was detected, such as "coco".
        source: The folder or caption file that was read.
        image_folder: The folder of images, if one was named.
        files: The caption files.
        columns: A table's column for each role.
        options: The options that `load_dataset` was given.
        is_split_by_seed: Whether mtsm chose the splits.
        as_written: The earlier text of each caption that mtsm cleaned.

    Example:

    ```python
    train = dataset.split("train")
    print(dataset.splits, train[0].captions)
    len(train.take(2))  # 2
    ```
    """

    examples: tuple[Example, ...] = dataclasses.field(repr=False)
    format: str
    source: Path
    image_folder: Path | None = dataclasses.field(default=None, repr=False)
    files: tuple[Path, ...] = dataclasses.field(default=(), repr=False, compare=False)
    columns: Mapping[str, str] = dataclasses.field(default_factory=dict, repr=False, compare=False)
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict, repr=False, compare=False)
    is_split_by_seed: bool = dataclasses.field(default=False, repr=False, compare=False)
    as_written: Mapping[str, str] = dataclasses.field(
        default_factory=dict, repr=False, compare=False
    )

    def __len__(self) -> int:
        return len(self.examples)

    def __iter__(self) -> Iterator[Example]:
        return iter(self.examples)

    def __getitem__(self, index: int) -> Example:
        return self.examples[index]

    @property
    def captions(self) -> list[str]:
        """Every caption of every image."""
        return [caption for example in self for caption in example.captions]

    @property
    def splits(self) -> dict[str, int]:
        """The number of images in each split that has any."""
        counts = collections.Counter(example.split for example in self)
        return {name: counts[name] for name in SPLITS if counts[name]}

    def split(self, name: str) -> "Dataset":
        """Return the images of one split: "train", "val" or "test"."""
        wanted = canonical_split(name)
        if wanted not in self.splits:
            available = ", ".join(self.splits) or "none"
            hint = " Where each split has its own file, name the folder that holds them all."
            raise DatasetError(
                f"{self.source} has no {name!r} split. Its splits: {available}."
                + (hint if len(self.splits) == 1 and self.source.is_file() else "")
            )
        # One split is its caller's own choice from here on.
        part = self.filter(lambda example: example.split == wanted)
        return dataclasses.replace(part, is_split_by_seed=False)

    def can_spare(self, count: int) -> bool:
        """Say whether `count` images are few enough to skip."""
        return not count or (count < len(self) and count <= max(_ALWAYS_SKIPPABLE, len(self) / 2))

    def require_images(self, unusable: int) -> None:
        """Raise unless `unusable` images are few enough to skip."""
        if not self.can_spare(unusable):
            raise DatasetError(
                f"{unusable:,} of the {len(self):,} images of {self.source} are missing or "
                "unreadable. If they are in another folder, name it with --images; otherwise "
                "remove them from the caption file. `mtsm inspect` lists them."
            )

    def in_reading_order(self) -> list[Example]:
        """Return the examples, with those of a Parquet or tar file in the order that it has."""
        return sorted(self, key=lambda example: reading_position(example.path))

    def filter(self, keep: Callable[[Example], object]) -> "Dataset":
        """Return the images for which `keep(example)` is true."""
        return dataclasses.replace(self, examples=tuple(filter(keep, self)))

    def take(self, count: int) -> "Dataset":
        """Return the first `count` images."""
        return dataclasses.replace(self, examples=self.examples[:count])
