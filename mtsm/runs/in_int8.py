"""Runs in int8: their LiteRT folder in the cache. Once that is made, TensorFlow is not imported."""

import functools
import json
import logging
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mtsm.errors import ConversionError
from mtsm.runs.folder import RunFolder
from mtsm.runtimes.litert.cache import cached
from mtsm.runtimes.litert.folder import LiteRtFolder
from mtsm.runtimes.litert.manifest import SUBWORDS, Manifest
from mtsm.runtimes.litert.network import Network, only_network
from mtsm.settings.seams import BACKBONES, DECODERS, TOKENIZERS
from mtsm.utils.files import file_digest, is_file
from mtsm.utils.pretrained import Pretrained

logger = logging.getLogger(__name__)


def load_in_int8(runs: Sequence[RunFolder]) -> LiteRtFolder:
    """Return the runtime of a run, or of an ensemble of them.

    Raises:
        ConversionError: If LiteRT cannot run it.
    """
    settings = runs[0].read_settings()
    if reason := settings.features.litert_obstacle:
        raise ConversionError(f"LiteRT cannot run this model: {reason}.")
    # No digest shows that a user's code has changed, so its conversion is never used again.
    key = None if any(map(_has_own_code, runs)) else list(map(_identity, runs))
    paths = [run.path.absolute() for run in runs]
    stage = functools.partial(_stage_captioner, paths, key)
    runtime = cached("the model", key, stage, LiteRtFolder)

    @functools.cache
    def attention_network() -> Network | None:
        """It is converted separately, so that only galleries wait for it."""
        stage = functools.partial(_stage_attention, paths, key)
        try:
            return cached("the model's attention", key, stage, only_network)
        except ConversionError as error:
            logger.warning("%s In int8 it shows no attention.", error)
            return None

    runtime.decoding, runtime.attention_network = settings.decode, attention_network
    runtime.name, runtime.hint = "A run in int8", "Load it in float32."
    return runtime


def _identity(run: RunFolder) -> object:
    manifest = run.load_manifest()
    features, text = manifest.store_settings, manifest.settings.text
    folders = (Pretrained(name, "") for name in (features.backbone, text.language_model))
    return (
        file_digest(run.require_model()),
        features.model_dump(exclude={"precision"}),
        [folder.folder_digest() for folder in folders],
        file_digest(subwords) if is_file(subwords := Path(text.language_model, SUBWORDS)) else None,
    )


def _has_own_code(run: RunFolder) -> bool:
    settings = run.read_settings()
    try:
        with zipfile.ZipFile(run.require_model()) as archive:
            name = json.loads(archive.read("config.json"))["registered_name"]
    except (zipfile.BadZipFile, KeyError, ValueError):  # Keras will say what is wrong.
        return True
    return (
        name not in ("mtsm>Captioner", "mtsm>TunedCaptioner")
        or settings.features.backbone in BACKBONES.registered
        or settings.text.tokenizer not in TOKENIZERS.built_in
        or settings.model.decoder_name not in DECODERS.built_in
    )


def _frozen(paths: Sequence[Path], key: object) -> Any:
    from mtsm.runs.in_keras import load_in_keras
    from mtsm.runtimes.litert.tracing import frozen_copy

    captioner = load_in_keras(runs := list(map(RunFolder, paths)), "float32")
    if key not in (None, list(map(_identity, runs))):  # Training may have saved a later epoch.
        raise ConversionError(f"{paths[0]} has changed since it was loaded.")
    return frozen_copy(captioner.model, captioner.model.decoding), captioner.extractor


def _stage_captioner(paths: Sequence[Path], key: object, folder: Path) -> Manifest:
    from mtsm.runtimes.litert.staging import stage_captioner

    model, extractor = _frozen(paths, key)
    return stage_captioner(model, extractor, folder)


def _stage_attention(paths: Sequence[Path], key: object, folder: Path) -> Manifest:
    from mtsm.runtimes.litert.staging import stage_attention

    return stage_attention(_frozen(paths, key)[0], folder)
