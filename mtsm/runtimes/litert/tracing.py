"""A Keras model as the two functions that LiteRT runs: `encode`, and one `step`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from mtsm.decoding.stepping import state_shape
from mtsm.errors import ConversionError
from mtsm.layers.packing import padding_kept
from mtsm.models.captioner import Captioner
from mtsm.models.ensemble import Ensemble
from mtsm.models.generation import GenerativeModel
from mtsm.models.subclassing import overrides
from mtsm.runtimes.litert.search import CACHE, ENCODE, MEMORY, STEP
from mtsm.settings.groups import DecodeSettings

# What a subclass may override and a conversion would not run.
_BYPASSED: dict[type, list[str]] = {
    Captioner: ["generate", "step_function"],
    Ensemble: ["generate", "step_function", "encode", "step"],
}


def trace(function: Callable[..., Mapping[str, Any]], specs: Mapping[str, Any]) -> Any:
    """Trace a function that takes keywords and returns a dictionary, as a signature does."""
    named = {name: tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in specs.items()}
    traced = tf.function(function, autograph=False).get_concrete_function(**named)
    traced.source = function  # A graph refers to its variables weakly.
    return traced


def members_of(model: Any) -> Sequence[Captioner]:
    """Return an ensemble's models, or the one."""
    return model.models if isinstance(model, Ensemble) else [model]


def frozen_copy(
    model: Any, decoding: DecodeSettings, precision: str = "float32"
) -> GenerativeModel:
    """Return a copy for inference with these settings, whatever it was trained in."""
    members = [member.copy(precision) for member in members_of(model)]
    for member in members:
        member.decoder.prepare_export(decoding)
    copy = Ensemble(members) if isinstance(model, Ensemble) else members[0]
    copy.decoding = decoding
    return copy


def require_plain_search(model: GenerativeModel) -> None:
    """Raise if a subclass has changed what a conversion would leave out."""
    for part in model, *members_of(model):
        base = Ensemble if isinstance(part, Ensemble) else Captioner
        if name := next((x for x in _BYPASSED[base] if overrides(type(part), base, x)), None):
            raise ConversionError(
                f"{type(part).__name__} overrides `{name}`, which LiteRT would not run. Override a "
                "Captioner's `encode` or `step` instead."
            )


def trace_decoder(model: GenerativeModel) -> dict[str, Any]:
    """Trace `encode` and `step` for any number of images, regions, beams and tokens."""
    structures = {}

    def encode(**inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        structures[MEMORY] = model.encode(inputs)
        structures[CACHE] = model.empty_caches(tf.shape(inputs["features"])[0])
        caches = _named(CACHE, structures[CACHE]).items()
        # LiteRT cannot return an empty array.
        return _named(MEMORY, structures[MEMORY]) | {
            name: x for name, x in caches if 0 not in x.shape
        }

    def step(token_ids: tf.Tensor, position: tf.Tensor, **named: tf.Tensor) -> dict[str, tf.Tensor]:
        memory, caches = (_nested(kind, structures[kind], named) for kind in (MEMORY, CACHE))
        logits, caches = model.step(memory, token_ids, position, caches)
        return {"logits": logits} | _named(CACHE, caches)

    with padding_kept():
        traced = trace(encode, model.input_specs())
        memory, caches = (_named(kind, structures[kind]).items() for kind in (MEMORY, CACHE))
        specs = {name: tf.TensorSpec(x.shape, x.dtype) for name, x in memory}
        specs |= {name: tf.TensorSpec(_cache_shape(x), x.dtype) for name, x in caches}
        specs["token_ids"] = tf.TensorSpec((None,), tf.int32)
        specs["position"] = tf.TensorSpec((), tf.int32)
        return {ENCODE: traced, STEP: trace(step, specs)}


def _cache_shape(first: tf.Tensor) -> list[int | None]:
    """An empty cache grows along its empty axis, so its signature tells how to make the first."""
    return (
        [None, *(size or None for size in first.shape[1:])]
        if 0 in first.shape
        else state_shape(first)
    )


def _named(kind: str, structure: Any) -> dict[str, tf.Tensor]:
    leaves = enumerate(tf.nest.flatten(structure))
    return {f"{kind}{index}": x for index, x in leaves if tf.is_tensor(x)}


def _nested(kind: str, structure: Any, named: dict[str, tf.Tensor]) -> Any:
    leaves = enumerate(tf.nest.flatten(structure))
    return tf.nest.pack_sequence_as(structure, [named.get(f"{kind}{i}", x) for i, x in leaves])
