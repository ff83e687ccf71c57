"""What every reader returns."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from mtsm.datasets.dataset import Record


class CaptionFile(NamedTuple):
    """A parsed caption file.

    Attributes:
        columns: For a table, each role's column title.
        first_sidecar: If `path` is a folder of them.
        is_from_job: Whether it is a table that had a model's unreviewed captions.
        warnings: To give if it turns out to be the data set.
    """

    path: Path
    format: str
    records: list[Record]
    columns: Mapping[str, str] = {}
    first_sidecar: Path | None = None
    warnings: tuple[str, ...] = ()
    is_from_job: bool = False

    def in_split(self, split: str | None) -> "CaptionFile":
        """Assign the file's images to `split`, unless the file already gives splits."""
        if any(record.split for record in self.records):
            return self
        return self._replace(records=[dataclasses.replace(r, split=split) for r in self.records])
