"""`generate`, for anything that can encode regions and take a step."""

import functools
import secrets
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from keras import ops

from mtsm.decoding.beam_search import beam_search
from mtsm.decoding.constraints import Limits
from mtsm.decoding.sampling import Sampler, sample
from mtsm.decoding.stepping import Candidates, StepFunction
from mtsm.layers.base import Tensor
from mtsm.models.inputs import Inputs
from mtsm.settings.groups import DecodeSettings, Settings
from mtsm.text.prefixes import Prefixes, encode_prefixes, one_for_each
from mtsm.text.tokenizer import Tokenizer

_INTEGER, _FLOAT = tf.TensorSpec((), tf.int32), tf.TensorSpec(())
_SAMPLER = Sampler(tf.TensorSpec((2,), tf.int32), _FLOAT, _INTEGER, _FLOAT)
_PREFIXES = Prefixes(
    tf.TensorSpec((None, None), tf.int32),
    tf.TensorSpec((None,), tf.int32),
    tf.TensorSpec((None, None), tf.bool),
    tf.TensorSpec((None,), tf.bool),
)


class Generator:
    """What `Captioner` and `Ensemble` share: beam search and sampling, each traced once."""

    vocabulary: Tokenizer
    decoding: DecodeSettings

    @property
    def feature_width(self) -> int:
        """The width of the features that it takes."""
        raise NotImplementedError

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

    def attention_weights(self, inputs: Inputs) -> Tensor | None:
        """Return how each of `token_ids` attends to the regions as the next word is chosen.

        The result is (images, captions, length, regions): the mean over heads and decoder layers.
        It is None for a decoder without attention.
        """
        raise NotImplementedError

    def region_shares(self, inputs: Inputs) -> Tensor | None:
        """Another name for `attention_weights`."""
        return self.attention_weights(inputs)

    def prompt_inputs(self, decoding: DecodeSettings) -> dict[str, Any]:
        """Return what a language model takes beside the regions. Other models refuse a prompt."""
        raise NotImplementedError

    def prepare_generation(self) -> None:
        """Build what has yet to be built, and raise if the captions would not be this model's."""
        raise NotImplementedError

    def step_function(self, inputs: Inputs) -> StepFunction:
        """Return `step` for these images. A subclass does here what a loop need not repeat."""
        return functools.partial(self.step, self.encode(inputs))

    def generate(
        self,
        inputs: Inputs,
        beam_size: int | None = None,
        max_length: int | None = None,
        min_length: int | None = None,
        length_penalty: float | None = None,
        *,
        prefix: str | Sequence[str] | None = None,
        **changes: Any,
    ) -> Candidates:
        """Return each image's captions, best first. What is left out comes from `decoding`.

        `changes` are the other `decode` settings. The search returns all its beams, of which there
        are at least `num_captions`. With `temperature`, `top_k` or `top_p`, `num_captions` captions
        are sampled instead. `prefix` gives the captions' first words: one text, or one an image.
        """
        self.prepare_generation()
        decoding = self.decoding_with(
            beam_size=beam_size,
            max_length=max_length,
            min_length=min_length,
            length_penalty=length_penalty,
            **changes,
        )
        regions = {
            "features": self.checked_features(inputs),
            "boxes": ops.cast(inputs["boxes"], "float32"),
            "region_mask": ops.cast(inputs["region_mask"], "bool"),
        }
        regions |= self.prompt_inputs(decoding)
        limits = decoding.min_length, decoding.max_length, decoding.no_repeat_ngram or 0
        search, sampling, prefixes = self._search, self._sample, []
        if prefix is not None:
            texts = one_for_each(prefix, len(regions["features"]))
            search, sampling = self._search_after_prefix, self._sample_after_prefix
            prefixes.append(encode_prefixes(texts, self.vocabulary, decoding.max_length))
        if not decoding.is_sampling:
            beams = max(decoding.beam_size, decoding.num_captions)
            return search(regions, beams, limits, decoding.length_penalty, *prefixes)
        seed = tf.constant([secrets.randbits(31) if decoding.seed is None else decoding.seed, 0])
        sampler = Sampler(
            seed, decoding.temperature or 1.0, decoding.top_k or 0, decoding.top_p or 1.0
        )
        return sampling(regions, decoding.num_captions, limits, sampler, *prefixes)

    def decoding_with(self, **changes: Any) -> DecodeSettings:
        """Return `decoding` with the changes that are not None."""
        given = {key: value for key, value in changes.items() if value is not None}
        return Settings(decode=self.decoding).override_group("decode", given).decode

    def checked_features(self, inputs: Inputs) -> Tensor:
        """Return the features in float32, if they are of the right width."""
        features = ops.cast(inputs["features"], "float32")
        if features.shape[-1] != self.feature_width:
            raise ValueError(
                f"The features are {features.shape[-1]} wide, and model.feature_width is "
                f"{self.feature_width}."
            )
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

    # A prefix has graphs of its own, so that the usual ones and the export pay nothing for it.

    @functools.cached_property
    def _search(self) -> Callable[..., Candidates]:
        return self._trace(beam_search, _FLOAT)

    @functools.cached_property
    def _search_after_prefix(self) -> Callable[..., Candidates]:
        return self._trace(beam_search, _FLOAT, _PREFIXES)

    @functools.cached_property
    def _sample(self) -> Callable[..., Candidates]:
        return self._trace(_sample_best_first, _SAMPLER)

    @functools.cached_property
    def _sample_after_prefix(self) -> Callable[..., Candidates]:
        return self._trace(_sample_best_first, _SAMPLER, _PREFIXES)

    def _trace(self, search: Callable[..., Candidates], *specs: Any) -> Any:
        def run(regions: Inputs, count: Tensor, limits: Any, option: Any, *prefixes: Any) -> Any:
            constraints, special = Limits(*limits, *prefixes), self.vocabulary.special_ids
            return self.run_decoder(search, regions, count, constraints, option, special)

        # Every size is a tensor, so one trace serves all batches and settings.
        prompt = self.prompt_inputs(DecodeSettings()).items()
        inputs = {name: tf.TensorSpec([None] * x.ndim, x.dtype) for name, x in prompt}
        signature = [self.region_specs() | inputs, _INTEGER, (_INTEGER,) * 3, *specs]
        return tf.function(run, input_signature=signature, autograph=False)


def _sample_best_first(*arguments: Any) -> Candidates:
    token_ids, scores = sample(*arguments)
    scores, order = tf.math.top_k(scores, tf.shape(scores)[-1])
    return Candidates(tf.gather(token_ids, order, batch_dims=1), scores)
