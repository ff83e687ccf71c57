"""The search as a TensorFlow graph, for anything that can encode regions and take a step."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from keras import ops

from mtsm.decoding.beam_search import beam_search
from mtsm.decoding.constraints import Limits
from mtsm.decoding.sampling import Sampler, sample_best_first
from mtsm.decoding.stepping import Candidates, StepFunction
from mtsm.layers.base import Tensor
from mtsm.models.inputs import Inputs
from mtsm.models.searcher import Search, Searcher
from mtsm.settings.groups import DecodeSettings
from mtsm.text.prefixes import Prefixes

_INTEGER, _FLOAT = tf.TensorSpec((), tf.int32), tf.TensorSpec(())
_SAMPLER = Sampler(tf.TensorSpec((2,), tf.int32), _FLOAT, _INTEGER, _FLOAT)
_PREFIXES = Prefixes(
    tf.TensorSpec((None, None), tf.int32),
    tf.TensorSpec((None,), tf.int32),
    tf.TensorSpec((None, None), tf.bool),
    tf.TensorSpec((None,), tf.bool),
)


class Generator(Searcher):
    """What `Captioner` and `Ensemble` share: beam search and sampling, each traced once."""

    def encode(self, inputs: Inputs) -> Any:
        """Return the memory of the images that `step` takes."""
        raise NotImplementedError

    def empty_caches(self, rows: Tensor) -> Any:
        """Return the decoding state before the first word."""
        raise NotImplementedError

    def step(
        self, memories: Any, token_ids: Tensor, position: Tensor, caches: Any
    ) -> tuple[Tensor, Any]:
        """Take one token for each row, and return the next one's logits and the new state."""
        raise NotImplementedError

    def step_function(self, inputs: Inputs) -> StepFunction:
        """Return `step` for these images. A subclass does here what a loop need not repeat."""
        return functools.partial(self.step, self.encode(inputs))

    def checked_features(self, inputs: Inputs) -> Tensor:
        """Return the features in float32, if they are of the right width."""
        features = ops.cast(inputs["features"], "float32")
        self._require_width(features)
        return features

    def run_decoder(
        self, decoder: Callable[..., Candidates], regions: Inputs, count: Tensor, *arguments: Any
    ) -> Candidates:
        """Encode the regions, and run `beam_search` or `sample` for `count` captions an image."""
        images = tf.shape(regions["features"])[0]
        step = self.step_function(regions)
        return decoder(step, self.empty_caches(images * count), images, count, *arguments)

    def region_specs(self) -> dict[str, tf.TensorSpec]:
        """Return the signature of any batch of regions."""
        return {
            "features": tf.TensorSpec((None, None, self.feature_width)),
            "boxes": tf.TensorSpec((None, None, 4)),
            "region_mask": tf.TensorSpec((None, None), tf.bool),
        }

    def input_specs(self) -> dict[str, tf.TensorSpec]:
        """Return the signature of the regions and of any prompt."""
        prompt = self.prompt_inputs(DecodeSettings()).items()
        specs = {name: tf.TensorSpec([None] * x.ndim, x.dtype) for name, x in prompt}
        return self.region_specs() | specs

    def _checked_regions(self, inputs: Inputs) -> dict[str, Tensor]:
        return {
            "features": self.checked_features(inputs),
            "boxes": ops.cast(inputs["boxes"], "float32"),
            "region_mask": ops.cast(inputs["region_mask"], "bool"),
        }

    def _run(self, search: Search, inputs: Inputs, decoding: DecodeSettings) -> Candidates:
        *limits, prefixes = search.limits
        arguments = inputs, search.rows_an_image, tuple(limits), search.option
        is_sampling = isinstance(search.option, Sampler)
        if prefixes is None:
            return (self._sample if is_sampling else self._search)(*arguments)
        # A prefix has graphs of its own, so that the usual ones and the export pay nothing for it.
        graph = self._sample_after_prefix if is_sampling else self._search_after_prefix
        return graph(*arguments, prefixes)

    @functools.cached_property
    def _search(self) -> Callable[..., Candidates]:
        return self._trace(beam_search, _FLOAT)

    @functools.cached_property
    def _search_after_prefix(self) -> Callable[..., Candidates]:
        return self._trace(beam_search, _FLOAT, _PREFIXES)

    @functools.cached_property
    def _sample(self) -> Callable[..., Candidates]:
        return self._trace(sample_best_first, _SAMPLER)

    @functools.cached_property
    def _sample_after_prefix(self) -> Callable[..., Candidates]:
        return self._trace(sample_best_first, _SAMPLER, _PREFIXES)

    def _trace(self, search: Callable[..., Candidates], *specs: Any) -> Any:
        def run(regions: Inputs, count: Tensor, limits: Any, option: Any, *prefixes: Any) -> Any:
            constraints, special = Limits(*limits, *prefixes), self.vocabulary.special_ids
            return self.run_decoder(search, regions, count, constraints, option, special)

        # Every size is a tensor, so one trace serves all batches and settings.
        signature = [self.input_specs(), _INTEGER, (_INTEGER,) * 4, *specs]
        return tf.function(run, input_signature=signature, autograph=False)
