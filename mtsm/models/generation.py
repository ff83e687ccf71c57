"""The search as a TensorFlow graph, for anything that can encode regions and take a step."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from keras import ops

from mtsm.decoding.beam_search import beam_search
from mtsm.decoding.constraints import Limits
from mtsm.decoding.sampling import Sampler
from mtsm.decoding.search import plan_search
from mtsm.decoding.stepping import Candidates, StepFunction
from mtsm.features.batches import PROMPT_SPECS
from mtsm.layers.base import Tensor
from mtsm.layers.dense import projected_by
from mtsm.models.few_rows import project_few_rows
from mtsm.models.inputs import Inputs
from mtsm.settings.groups import DecodeSettings
from mtsm.text.avoiding import Avoided
from mtsm.text.prefixes import Prefixes, one_for_each
from mtsm.text.tokenizer import Tokenizer

_INTEGER, _FLOAT = tf.TensorSpec((), tf.int32), tf.TensorSpec(())
_SAMPLER = Sampler(tf.TensorSpec((2,), tf.int32), _FLOAT, _INTEGER, _FLOAT)
# The limits that a search may lack. Each choice of them has its own graph, and pays for no other.
_OPTIONAL_LIMITS = {
    "prefixes": Prefixes(
        tf.TensorSpec((None, None), tf.int32),
        tf.TensorSpec((None,), tf.int32),
        tf.TensorSpec((None, None), tf.bool),
        tf.TensorSpec((None,), tf.bool),
    ),
    "word_starts": tf.TensorSpec((None,), tf.bool),
    "sentence_marks": tf.TensorSpec((None,), tf.int32),
    "avoided": Avoided(tf.TensorSpec((None, None), tf.int32), tf.TensorSpec((None, None), tf.bool)),
}


class GenerativeModel:
    """What `Captioner` and `Ensemble` share: beam search and sampling, each traced once."""

    vocabulary: Tokenizer
    decoding: DecodeSettings

    @property
    def feature_width(self) -> int:
        """The width of the features that it takes."""
        raise NotImplementedError

    def attention_weights(self, inputs: Inputs) -> Tensor | None:
        """Return how each of `token_ids` attends to the regions as the next word is chosen.

        The result is (images, captions, length, regions): the mean over heads and decoder layers.
        It is None for a decoder without attention.
        """
        raise NotImplementedError

    def prompt_inputs(self, decoding: DecodeSettings) -> dict[str, Any]:
        """Return what a language model takes beside the regions. Other models refuse a prompt."""
        raise NotImplementedError

    def prepare_generation(self) -> None:
        """Build what has yet to be built, and raise if the captions would not be this model's."""
        raise NotImplementedError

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
        """Return each image's `Candidates`, best first. The defaults come from `decoding`.

        The search returns all its beams, of which there are at least `num_captions`. With
        `temperature`, `top_k` or `top_p`, `num_captions` captions are sampled instead.

        Args:
            inputs: What `mtsm.pad_regions` returns. It may also hold any of the decoder's
                `prompt_inputs`, such as a prompt's ids for each image.
            beam_size: The number of beams. 1 is greedy search.
            max_length: The most tokens in a caption, without the start and the end.
            min_length: The fewest tokens in a caption.
            length_penalty: Beams are ranked by their score divided by their length to this power.
            prefix: The captions' first words: one text, or one for each image.
            **changes: The other `decode` settings.
        """
        self.prepare_generation()
        lengths = {"max_length": max_length, "min_length": min_length}
        decoding = self.decoding_with(
            beam_size=beam_size, length_penalty=length_penalty, **lengths, **changes
        )
        prompt = {name: inputs.get(name, x) for name, x in self.prompt_inputs(decoding).items()}
        regions = prompt | {
            "features": self.checked_features(inputs),
            "boxes": ops.cast(inputs["boxes"], "float32"),
            "region_mask": ops.cast(inputs["region_mask"], "bool"),
        }
        texts = None if prefix is None else one_for_each(prefix, len(regions["features"]))
        search, rows, limits, option = plan_search(decoding, texts, self.vocabulary)
        more = {name: x for name in _OPTIONAL_LIMITS if (x := getattr(limits, name)) is not None}
        graph = self._graph(search, *more)
        return Candidates.of(*graph(regions, rows, tuple(limits[:4]), option, more))

    def decoding_with(self, **changes: Any) -> DecodeSettings:
        """Return `decoding` with the changes that are not None."""
        return self.decoding.changed(**changes)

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

    def training_specs(self) -> dict[str, tf.TensorSpec]:
        """Return the signature of the regions, and of the prompts if they have hints."""
        return self.region_specs() | (PROMPT_SPECS if self.decoding.hints else {})

    def input_specs(self) -> dict[str, tf.TensorSpec]:
        """Return the signature of the regions and of any prompt."""
        prompt = self.prompt_inputs(DecodeSettings()).items()
        specs = {name: tf.TensorSpec([None] * x.ndim, x.dtype) for name, x in prompt}
        return self.region_specs() | specs

    @functools.cached_property
    def _graph(self) -> Callable[..., Any]:
        return functools.cache(self._trace)

    def _trace(self, search: Callable[..., Candidates], *optional: str) -> Any:
        def run(regions: Inputs, count: Tensor, limits: Any, option: Any, more: Any) -> Any:
            constraints, special = Limits(*limits, **more), self.vocabulary.special_ids
            with projected_by(project_few_rows):
                found = self.run_decoder(search, regions, count, constraints, option, special)
            return *found, found.token_scores

        # Every size is a tensor, so one trace serves all batches and settings.
        option = _FLOAT if search is beam_search else _SAMPLER
        more = {name: _OPTIONAL_LIMITS[name] for name in optional}
        signature = [self.input_specs(), _INTEGER, (_INTEGER,) * 4, option, more]
        return tf.function(run, input_signature=signature, autograph=False)
