"""Opening a run or an exported folder. Only a run's networks need TensorFlow."""

import functools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mtsm.errors import SettingsError
from mtsm.inference.captioner import ImageCaptioner
from mtsm.runs.folder import DEFAULT_MODEL, RunFolder
from mtsm.runs.in_int8 import RunInInt8, has_folder_form
from mtsm.runtimes.local import LocalRuntime
from mtsm.runtimes.runtime import Request, Runtime
from mtsm.settings.groups import differences
from mtsm.settings.seams import RUNTIMES, resolve
from mtsm.utils.devices import log_devices
from mtsm.utils.files import PathLike, is_file
from mtsm.utils.garbage import garbage_collection_paused

if TYPE_CHECKING:
    from mtsm.models.captioner import Captioner
    from mtsm.models.ensemble import Ensemble


def load(
    path: PathLike = DEFAULT_MODEL, *, precision: str | None = None
) -> "ImageCaptioner[Captioner]":
    """Return a run's best model with the extractor that it was trained on, or a LiteRT folder.

    Args:
        path: A folder, or "hf://OWNER/NAME" for a run on the Hugging Face Hub. "general", which is
            the default, and "pretrained" come with the package.
        precision: The extractor's, in place of the run's own. "auto" is the floating-point type
            that suits this machine. "int8" covers the decoder too.
    """
    run = RunFolder.find(path)
    if export := _find_export(run):
        runtime = resolve(export[0])(export[1])
        runtime.require(precision=None if precision == "auto" else precision)
        return ImageCaptioner.on(runtime)
    settings = run.read_settings()
    if precision == "auto":
        from mtsm.runtimes.precision import resolve_precision

        precision = resolve_precision(precision)
    settings = settings.override({"features.precision": precision} if precision else {})

    def in_keras() -> "ImageCaptioner[Captioner]":
        model = run.read_model()
        model.decoding = settings.decode
        return ImageCaptioner(run.read_extractor(settings.features.precision), model)

    if settings.features.precision == "int8" and has_folder_form(run, settings):
        return ImageCaptioner.on(RunInInt8(run, settings, lambda: in_keras().runtime))
    return in_keras()


load_litert = load


def load_ensemble(
    paths: Iterable[PathLike], *, precision: str | None = None
) -> "ImageCaptioner[Ensemble]":
    """Return runs that share a vocabulary and features as one captioner."""
    from mtsm.models.ensemble import Ensemble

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


def load_runs(paths: Sequence[PathLike], precision: str | None) -> ImageCaptioner[Any]:
    """Load a run, or several as an ensemble, and say which devices it will use."""
    is_export = any(_find_export(RunFolder.find(path)) for path in paths)
    if precision != "int8" and not is_export:  # Those run on the CPU, and need no TensorFlow.
        log_devices()
    if len(paths) == 1:
        return load(paths[0], precision=precision)
    return load_ensemble(paths, precision=precision)


def load_on_demand(paths: Sequence[PathLike], precision: str | None) -> ImageCaptioner[Any]:
    """TensorFlow takes seconds to load, so a bad image or option is reported without loading it."""
    if not (exports := [path for path in paths if _find_export(RunFolder.find(path))]):
        return ImageCaptioner.on(_OnDemand(paths, precision))
    if len(paths) > 1:
        raise SettingsError(f"{exports[0]} is an export, and an ensemble takes runs.")
    return load(paths[0], precision=precision)


class _OnDemand(LocalRuntime):
    """Reads the runs' settings at once, and their networks for the first good image."""

    def __init__(self, paths: Sequence[PathLike], precision: str | None) -> None:
        settings, *_ = [RunFolder.find(path).read_settings() for path in paths]
        self.features, self.decoding = settings.features, settings.decode
        self._load = functools.partial(load_runs, paths, precision)

    @functools.cached_property
    @garbage_collection_paused()
    def _loaded(self) -> Runtime:
        runtime = self._load().runtime
        runtime.total_images, runtime.on_progress = self.total_images, lambda x: self.on_progress(x)
        runtime.prepare(self._request)
        return runtime

    def prepare(self, request: Request) -> None:
        self._request = request

    def generate(self, *arguments: Any) -> Any:
        self.batch_size = self._loaded.batch_size
        return self._loaded.generate(*arguments)

    def attention(self, *arguments: Any) -> Any:
        return self._loaded.attention(*arguments)


def _find_export(run: RunFolder) -> tuple[Any, Path] | None:
    """Return an export's runtime and folder. Of numbered versions, it takes the highest."""
    if is_file(run.manifest):
        return None
    versions = sorted(run.path.glob("[0-9]*"), key=lambda x: (len(x.name), x.name), reverse=True)
    for folder in run.path, *(version for version in versions if version.name.isdecimal()):
        for entry in RUNTIMES.built_in.values():
            if entry.mark and is_file(folder / entry.mark):
                return entry.runtime, folder
    return None
