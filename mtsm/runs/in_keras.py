"""Runs in floating point, with their Keras networks."""

from collections.abc import Sequence
from typing import Any

from mtsm.errors import SettingsError
from mtsm.inference.captioner import ImageCaptioner
from mtsm.models.ensemble import Ensemble
from mtsm.runs.folder import RunFolder
from mtsm.settings.as_text import differences


def load_in_keras(
    runs: Sequence[RunFolder], precision: str | None, as_ensemble: bool = False
) -> ImageCaptioner[Any]:
    """Return a run, or an ensemble of several. Without a precision, each has its own."""
    extractors, models = [], []
    for run in runs:
        settings = run.read_settings()
        extractors.append(run.read_extractor(precision or settings.features.precision))
        first, own = extractors[0].store_settings(), extractors[-1].store_settings()
        if changed := differences(own.model_dump(), first.in_effect(), "features."):
            raise SettingsError(
                f"{run.path} was trained on other features than {runs[0].path}: {changed}. "
                "An ensemble shares them."
            )
        models.append(run.read_model())
        models[-1].decoding = settings.decode
    model = Ensemble(models) if as_ensemble or len(models) > 1 else models[0]
    return ImageCaptioner(extractors[0], model)
