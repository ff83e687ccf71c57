"""Saving a captioner as a run folder, and loading one."""

from collections.abc import Iterable

from mtsm.errors import RunError, SettingsError
from mtsm.models.captioner import Captioner
from mtsm.models.ensemble import Ensemble
from mtsm.models.image_captioner import ImageCaptioner
from mtsm.runs.card import write_card
from mtsm.runs.folder import PACKAGED, RunFolder
from mtsm.runs.manifest import Manifest
from mtsm.settings.groups import Settings, differences
from mtsm.utils.files import PathLike, is_vacant
from mtsm.vision.precision import resolve_precision
from mtsm.vision.region_extractor import RegionExtractor
from mtsm.vision.weights_digest import digest


def save(captioner: ImageCaptioner[Captioner], path: PathLike) -> None:
    """Write a run folder. An earlier `save` there is replaced; anything else is refused."""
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


def load(path: PathLike = PACKAGED, *, precision: str | None = None) -> ImageCaptioner[Captioner]:
    """Return the best model of a run, with the extractor that it was trained on.

    Args:
        path: A run folder, or "hf://OWNER/NAME" for one on the Hugging Face Hub. "general" and the
            default, also called "pretrained", come with the package.
        precision: The extractor's, in place of the run's own. "auto" is the floating-point type
            that suits this machine. "int8" covers the decoder too.
    """
    run = RunFolder.find(path)
    settings = run.read_settings()
    if precision is not None:
        settings = settings.override({"features.precision": resolve_precision(precision)})
    model = run.read_model()
    model.decoding = settings.decode
    extractor = RegionExtractor(settings.features, changed_weights=run.read_extractor_weights())
    return ImageCaptioner(extractor, model)


def load_ensemble(
    paths: Iterable[PathLike], *, precision: str | None = None
) -> ImageCaptioner[Ensemble]:
    """Return runs that share a vocabulary and features as one captioner."""
    members = [(path, load(path, precision=precision)) for path in paths]
    for path, member in members[1:]:
        first, theirs = members[0][1].extractor.store_settings(), member.extractor.store_settings()
        if changed := differences(theirs.model_dump(), first.in_effect(), "features."):
            raise SettingsError(
                f"{path} was trained on other features than {members[0][0]}: {changed}. "
                "An ensemble shares them."
            )
    ensemble = Ensemble(member.model for _, member in members)
    return ImageCaptioner(members[0][1].extractor, ensemble)
