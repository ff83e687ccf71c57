"""Runs in int8: their LiteRT folder in the cache. Once that is made, TensorFlow is not imported."""

import functools
import io
import json
import logging
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mtsm.errors import ConversionError
from mtsm.models.decoders.llama_checkpoint import exported_weights
from mtsm.runs.folder import RunFolder
from mtsm.runtimes.litert.blanks import MisfitError
from mtsm.runtimes.litert.cache import Recipe, cached
from mtsm.runtimes.litert.folder import LiteRtFolder
from mtsm.runtimes.litert.manifest import SUBWORDS, Manifest
from mtsm.runtimes.litert.network import Network, only_network
from mtsm.settings.seams import BACKBONES, DECODERS, TOKENIZERS
from mtsm.utils.files import file_digest, is_file
from mtsm.utils.pretrained import NamedWeights, Pretrained
from mtsm.vision.backbones.vit_weights import smolvlm_weights, with_balanced_blocks

logger = logging.getLogger(__name__)


def load_in_int8(runs: Sequence[RunFolder]) -> LiteRtFolder:
    """Return the runtime of a run, or of an ensemble of them.

    Raises:
        ConversionError: If LiteRT cannot run it.
    """
    settings = runs[0].read_settings()
    if reason := settings.features.litert_obstacle:
        raise ConversionError(f"LiteRT cannot run this model: {reason}.")
    recipe = captioner_recipe(runs)
    runtime, of_attention = cached(recipe, LiteRtFolder), attention_recipe(runs, recipe)

    @functools.cache
    def attention_network() -> Network | None:
        """It is converted separately, so that only galleries wait for it."""
        try:
            return cached(of_attention, only_network)
        except ConversionError as error:
            logger.warning("%s In int8 it shows no attention.", error)
            return None

    runtime.decoding, runtime.attention_network = settings.decode, attention_network
    runtime.name, runtime.hint = "A run in int8", "Load it in float32."
    return runtime


def captioner_recipe(runs: Sequence[RunFolder]) -> Recipe:
    """Return how to make the folder. Any run of `general`'s design fits its blank."""
    # No digest shows that a user's code has changed, so its conversion is never used again.
    key = None if any(map(_has_own_code, runs)) else list(map(_identity, runs))
    paths, settings = [run.path.absolute() for run in runs], runs[0].read_settings()
    tower = settings.features.backbone, settings.features.backbone_revision
    text = settings.text.language_model, settings.text.language_model_revision

    def weights() -> NamedWeights:
        yield from _trained_weights(RunFolder(paths[0]), key)
        yield from exported_weights(Pretrained(*text))
        yield from with_balanced_blocks(smolvlm_weights(Pretrained(*tower)))

    return Recipe(
        "the model",
        key,
        functools.partial(_stage_captioner, paths, key),
        design=key and [(one[1:], text, settings.model.model_dump()) for one in key],
        weights=weights,
        files=lambda: {SUBWORDS: Pretrained(*text).fetch(SUBWORDS)},
    )


def attention_recipe(runs: Sequence[RunFolder], recipe: Recipe) -> Recipe:
    """Return how to make the network for their attention, from their `captioner_recipe`."""
    paths = [run.path.absolute() for run in runs]
    stage = functools.partial(_stage_attention, paths, recipe.key)
    return recipe._replace(what="the model's attention", stage=stage, files=dict)


def _trained_weights(run: RunFolder, key: object) -> NamedWeights:
    import h5py

    found: dict[str, Any] = {}
    try:
        with zipfile.ZipFile(run.require_model()) as archive:
            content = io.BytesIO(archive.read("model.weights.h5"))
        with h5py.File(content) as file:
            file.visititems(found.__setitem__)
            arrays = [(name, x[()]) for name, x in found.items() if isinstance(x, h5py.Dataset)]
    except (zipfile.BadZipFile, KeyError, OSError):  # Keras will say what is wrong.
        raise MisfitError from None
    _require_unchanged([run], key)
    return arrays


def _require_unchanged(runs: Sequence[RunFolder], key: object) -> None:
    if key not in (None, list(map(_identity, runs))):  # Training may have saved a later epoch.
        raise ConversionError(f"{runs[0].path} has changed since it was loaded.")


def _identity(run: RunFolder) -> tuple[object, ...]:
    """Return the digest of its own weights, and then what it takes from elsewhere."""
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
    _require_unchanged(runs, key)
    return frozen_copy(captioner.model, captioner.model.decoding), captioner.extractor


def _stage_captioner(paths: Sequence[Path], key: object, folder: Path) -> Manifest:
    from mtsm.runtimes.litert.staging import stage_captioner

    model, extractor = _frozen(paths, key)
    return stage_captioner(model, extractor, folder)


def _stage_attention(paths: Sequence[Path], key: object, folder: Path) -> Manifest:
    from mtsm.runtimes.litert.staging import stage_attention

    return stage_attention(_frozen(paths, key)[0], folder)
