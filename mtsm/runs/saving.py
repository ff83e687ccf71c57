"""Saving a captioner as a run folder."""

from mtsm.errors import RunError
from mtsm.inference.captioner import ImageCaptioner
from mtsm.models.captioner import Captioner
from mtsm.runs.card import write_card
from mtsm.runs.folder import RunFolder
from mtsm.runs.manifest import Manifest
from mtsm.settings.groups import Settings
from mtsm.utils.files import PathLike, is_vacant
from mtsm.vision.weights_digest import digest


def save(captioner: ImageCaptioner[Captioner], path: PathLike) -> None:
    """Write a run folder. An earlier `save` there is replaced; anything else is refused.

    Args:
        captioner: An `ImageCaptioner` with one Keras model.
        path: The folder, which `mtsm.load` then opens.

    Example:

    ```python
    mtsm.save(captioner, "saved/")
    ```
    """
    run, model = RunFolder(path), captioner.model
    if not isinstance(model, Captioner):
        raise RunError("A run holds one Captioner. Save each model, and use `mtsm.load_ensemble`.")
    _require_replaceable(run)
    weights = captioner.extractor.changed_weights()
    settings = Settings(
        features=captioner.extractor.settings,
        text=model.vocabulary.settings,
        model=model.settings,
        decode=model.decoding,
    )
    with run.locked():
        _require_replaceable(run)
        run.write_model(model)
        run.write_extractor_weights(weights)
        run.save_manifest(Manifest(settings=settings, extractor_weights=digest(weights)))
        write_card(run)


def _require_replaceable(run: RunFolder) -> None:
    if not is_vacant(run.path) and (not run.manifest.is_file() or run.load_manifest().data):
        raise RunError(f"{run.path} holds a training run or other files. Save to another folder.")
