"""Opening a run or an exported folder. Only a run's networks need TensorFlow."""

import functools
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mtsm.errors import ConversionError, SettingsError
from mtsm.inference.captioner import ImageCaptioner
from mtsm.runs.folder import DEFAULT_MODEL, RunFolder
from mtsm.runs.in_int8 import load_in_int8
from mtsm.runtimes.local import LocalRuntime
from mtsm.runtimes.runtime import Request, Runtime
from mtsm.settings.groups import FeatureSettings
from mtsm.settings.seams import RUNTIMES, resolve
from mtsm.text.prompts import refuse_prompt
from mtsm.utils.devices import has_usable_gpu, log_devices
from mtsm.utils.files import PathLike, is_file
from mtsm.utils.garbage import garbage_collection_paused

if TYPE_CHECKING:
    from mtsm.models.captioner import Captioner
    from mtsm.models.ensemble import Ensemble

logger = logging.getLogger(__name__)


def load(
    path: PathLike = DEFAULT_MODEL, *, precision: str | None = None
) -> "ImageCaptioner[Captioner]":
    """Return a run's best model with the extractor that it was trained on, or a LiteRT folder.

    Args:
        path: A folder, or "hf://OWNER/NAME" for a run on the Hugging Face Hub. "general", which is
            the default, "pretrained" and "paper" come with the package.
        precision: The extractor's, in place of the run's own. "int8" runs all the networks on
            LiteRT, and then there is no Keras model. "auto" is int8 for `general` on a CPU, and
            otherwise the floating-point type that suits this machine.

    Example:

    ```python
    captioner = mtsm.load("run/")
    captioner.caption("dog.jpg")[0].text
    ```
    """
    return load_runs([path], precision, logs_devices=False)


load_litert = load


def load_ensemble(
    paths: Iterable[PathLike], *, precision: str | None = None
) -> "ImageCaptioner[Ensemble]":
    """Return runs that share a vocabulary and features as one captioner.

    Args:
        paths: What `load` takes, other than LiteRT folders.
        precision: As for `load`.

    Example:

    ```python
    mtsm.load_ensemble(["run/", "run/"]).caption("dog.jpg")[0].text
    ```
    """
    if not (paths := list(paths)):
        raise SettingsError("An ensemble needs at least one model.")
    return load_runs(paths, precision, logs_devices=False, as_ensemble=True)


def load_runs(
    paths: Sequence[PathLike],
    precision: str | None,
    *,
    logs_devices: bool = True,
    as_ensemble: bool = False,
) -> ImageCaptioner[Any]:
    """Load an export, a run, or several runs as an ensemble. This chooses the runtime, for good."""
    runs = list(map(RunFolder.find, paths))
    if export := _find_export(runs):
        runtime = resolve(export[0])(export[1])
        runtime.require(precision=None if precision == "auto" else precision)
        return ImageCaptioner.on(runtime)
    if _is_int8(runs, precision):
        try:
            return ImageCaptioner.on(load_in_int8(runs))
        except ConversionError as error:
            logger.warning("%s It runs in Keras, in float32.", error)
            precision = "float32"
    from mtsm.runs.in_keras import load_in_keras
    from mtsm.runtimes.precision import resolve_precision

    if logs_devices:
        log_devices()
    return load_in_keras(runs, precision and resolve_precision(precision), as_ensemble)


def default_precision(paths: Sequence[PathLike]) -> str | None:
    """Return that of `caption` and `serve`. A user's run keeps the one that it was evaluated in."""
    return "auto" if _is_general_on_cpu(list(map(RunFolder.find, paths))) else None


def load_on_demand(paths: Sequence[PathLike], precision: str | None) -> ImageCaptioner[Any]:
    """TensorFlow takes seconds to load, so a bad image or option is reported without loading it."""
    if _find_export(runs := list(map(RunFolder.find, paths))):
        return load_runs(paths, precision)
    if _is_int8(runs, precision):
        precision = "int8"
    return ImageCaptioner.on(_OnDemand(paths, precision))


class _OnDemand(LocalRuntime):
    """Reads the runs' settings at once, and their networks for the first good image."""

    def __init__(self, paths: Sequence[PathLike], precision: str | None) -> None:
        settings, *_ = [RunFolder.find(path).read_settings() for path in paths]
        changes = {"precision": precision} if precision else {}
        self._features = settings.features.model_copy(update=changes)
        self.decoding = settings.decode
        self._takes_no_prompt = settings.model.decoder == "transformer"
        self._load = functools.partial(load_runs, paths, precision)

    @property
    def features(self) -> FeatureSettings:
        return self._features

    @functools.cached_property
    @garbage_collection_paused()
    def _loaded(self) -> Runtime:
        runtime = self._load().runtime
        runtime.total_images, runtime.on_progress = self.total_images, lambda x: self.on_progress(x)
        runtime.prepare(self._request)
        return runtime

    def prepare(self, request: Request) -> None:
        if self._takes_no_prompt:
            refuse_prompt(request.decoding)
        self._request = request

    def generate(self, *arguments: Any) -> Any:
        self.batch_size = self._loaded.batch_size  # A job sends one image first, and then batches.
        return self._loaded.generate(*arguments)

    def attention(self, *arguments: Any) -> Any:
        return self._loaded.attention(*arguments)


def _is_general_on_cpu(runs: Sequence[RunFolder]) -> bool:
    return [run.path for run in runs] == [DEFAULT_MODEL] and not has_usable_gpu()


def _is_int8(runs: Sequence[RunFolder], precision: str | None) -> bool:
    if precision == "auto":
        return _is_general_on_cpu(runs)
    return (precision or runs[0].read_settings().features.precision) == "int8"


def _find_export(runs: Sequence[RunFolder]) -> tuple[Any, Path] | None:
    """Return an export's runtime and folder. Of numbered versions, it takes the highest."""
    for run in (run for run in runs if not is_file(run.manifest)):
        numbered = (path for path in run.path.glob("[0-9]*") if path.name.isdecimal())
        for folder in run.path, *sorted(numbered, key=lambda path: -int(path.name)):
            for entry in RUNTIMES.built_in.values():
                if entry.mark and is_file(folder / entry.mark):
                    if len(runs) > 1:
                        raise SettingsError(f"{run.path} is an export, and an ensemble takes runs.")
                    return entry.runtime, folder
    return None
