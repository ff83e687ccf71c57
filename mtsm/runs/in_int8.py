"""A run in int8, as a LiteRT folder in the cache. Once that is made, TensorFlow is not imported."""

import functools
import hashlib
import importlib.metadata
import json
import logging
import shutil
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import filelock

from mtsm.decoding.stepping import Candidates
from mtsm.errors import ExportError
from mtsm.runs.folder import RunFolder
from mtsm.runtimes.litert.converter import finish_folder
from mtsm.runtimes.litert.folder import LANGUAGE_MODEL_BATCH, LiteRtFolder
from mtsm.runtimes.local import LocalRuntime
from mtsm.runtimes.runtime import Attention, Generated, Request, Runtime
from mtsm.settings.groups import DecodeSettings, Settings
from mtsm.settings.seams import BACKBONES, DECODERS, TOKENIZERS
from mtsm.text.prompts import adapter_scale, prompt_inputs, refuse_prompt
from mtsm.text.subwords import Subwords
from mtsm.utils.cache import cache_folder, claim
from mtsm.utils.files import atomic_path, clear_scratch, file_digest
from mtsm.utils.processes import in_own_process
from mtsm.vision.regions import Regions

_NETWORKS_SOURCE = "layers", "models", "vision", "runtimes/litert"

logger = logging.getLogger(__name__)


def has_folder_form(run: RunFolder, settings: Settings) -> bool:
    """Say whether a LiteRT folder can hold the run, and its files alone decide the networks."""
    features, text = settings.features, settings.text
    try:
        with zipfile.ZipFile(run.model) as archive:
            name = json.loads(archive.read("config.json"))["registered_name"]
    except Exception:  # Loading it in Keras says what is wrong.
        return False
    return (
        name in ("mtsm>Captioner", "mtsm>TunedCaptioner")
        and not (features.boxes or features.imported)
        and features.backbone in BACKBONES.built_in
        and text.language_model in BACKBONES.built_in
        and text.tokenizer in TOKENIZERS.built_in
        and settings.model.decoder in DECODERS.built_in
    )


class RunInInt8(LocalRuntime):
    """Converts a run when it is first used.

    Args:
        in_keras: Loads the run for a caller who asks for its model, and may then change it.
    """

    def __init__(self, run: RunFolder, settings: Settings, in_keras: Callable[[], Runtime]) -> None:
        self._run, self._settings, self.features = run, settings, settings.features
        self._in_keras = functools.cache(in_keras)
        self._has_given_model = False
        self._is_language_model = settings.model.decoder == "language_model"
        self.batch_size = LANGUAGE_MODEL_BATCH if self._is_language_model else self.batch_size
        self._folders: dict[float, LiteRtFolder] = {}

    @property
    def decoding(self) -> DecodeSettings:  # type: ignore[override]
        return self._in_keras().decoding if self._has_given_model else self._settings.decode

    def keras_networks(self) -> tuple[Any, Any]:
        self._has_given_model = True
        return self._in_keras().keras_networks()

    def prepare(self, request: Request) -> None:
        if self._has_given_model:
            self._in_keras().prepare(request)
        elif not self._is_language_model:
            refuse_prompt(request.decoding)

    def generate(self, images: Sequence[Any], request: Request) -> Any:
        if self._has_given_model:
            return self._in_keras().generate(images, request)
        if (scale := adapter_scale(request.decoding)) not in self._folders:
            self._folders[scale] = _converted(self._run, request.decoding)
        self._folder = self._folders[scale]
        self.vocabulary = self._folder.vocabulary
        return super().generate(images, request)

    def extract(self, images: list[Any]) -> list[Regions]:
        return self._folder.extract(images)

    def search(self, inputs: dict[str, Any], request: Request) -> Candidates:
        if self._is_language_model and isinstance(self.vocabulary, Subwords):
            inputs = inputs | prompt_inputs(self.vocabulary, request.decoding)
        return self._folder.search(inputs, request)

    def attention(self, found: Sequence[Generated], request: Request) -> Sequence[Attention | None]:
        return self._in_keras().attention(found, request)


def _converted(run: RunFolder, decoding: DecodeSettings) -> LiteRtFolder:
    entry = cache_folder() / "int8" / _key(run, decoding)
    entry.mkdir(parents=True, exist_ok=True)
    claim(entry)
    folder = entry / "folder"
    with filelock.FileLock(entry / ".lock"):  # A second process waits for the first one's work.
        if folder.exists():
            try:
                return LiteRtFolder(folder)
            except (ExportError, OSError):
                logger.warning("%s is damaged, so it is made again.", folder)
                shutil.rmtree(folder)
        logger.info("Converting the model to int8, once. The result is kept in %s", entry)
        clear_scratch(entry)
        with atomic_path(folder) as new:
            arguments = run.path.absolute(), decoding, new
            finish_folder(new, in_own_process("The conversion", _stage, *arguments), int8=True)
    return LiteRtFolder(folder)


def _stage(path: Path, decoding: DecodeSettings, folder: Path) -> dict[str, Any]:
    from mtsm.runtimes.litert.staging import stage_folder

    run = RunFolder(path)
    model = run.read_model()
    model.decoding = decoding
    model.decoder.prepare_export(decoding)
    return stage_folder(model, run.read_extractor("float32"), folder)


def _key(run: RunFolder, decoding: DecodeSettings) -> str:
    package, features = Path(__file__).parents[1], run.load_manifest().store_settings
    source = sorted(path for name in _NETWORKS_SOURCE for path in (package / name).rglob("*.py"))
    identity = (
        importlib.metadata.version("ai-edge-litert"),
        features.model_dump(exclude={"precision"}),
        adapter_scale(decoding),
        list(map(file_digest, [run.model, *source])),
    )
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
