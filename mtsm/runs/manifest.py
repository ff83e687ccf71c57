"""`run.json`, as a typed model."""

from pathlib import Path
from typing import Any

import pydantic

from mtsm.settings.groups import FeatureSettings, Settings


class _Frozen(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, populate_by_name=True)


class TrainingData(_Frozen):
    """Where a run's data is, so that `--resume` need not be told again, and what it is.

    Attributes:
        dataset: None for the demo's.
        images: The image folder, if one was named.
        features: The store.
        options: What `load_dataset` was given.
        fingerprint: A hash of the images, their splits and their captions.
    """

    dataset: Path | None = None
    images: Path | None = None
    features: Path | None = None
    caption_files: tuple[Path, ...] = ()
    options: dict[str, Any] = {}
    fingerprint: str | None = None


class Manifest(_Frozen):
    """What made a run.

    Attributes:
        settings: `mtsm.save` stores only the groups that it knows; the others are not "set".
        data: None unless training wrote the run.
        adapted: The original value of each setting that was adapted to the data.
        origin: The run that this one started from: its `RunFolder.address`.
        extractor_weights: The digest of the extractor's changed weights, if it has any.
    """

    settings: Settings
    data: TrainingData | None = None
    adapted: dict[str, Any] = {}
    origin: str | None = pydantic.Field(default=None, alias="from")
    extractor_weights: str | None = None

    @property
    def store_settings(self) -> FeatureSettings:
        """The settings of a feature store for the run."""
        return self.settings.features.with_changed_weights(self.extractor_weights)

    def to_json(self) -> dict[str, Any]:
        """Return what is written: each known group of settings whole, and no key that is None."""
        known = None if self.data else self.settings.model_fields_set
        groups = self.settings.model_dump(include=known)
        details = self.model_dump(mode="json", by_alias=True, exclude_unset=True)
        return {key: x for key, x in details.items() if x is not None} | {"settings": groups}
