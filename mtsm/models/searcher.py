"""`generate`: from the `decode` settings to a search. It needs no TensorFlow."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mtsm.decoding.arrays import Array
from mtsm.decoding.beam_search import beam_search
from mtsm.decoding.constraints import Limits
from mtsm.decoding.sampling import Sampler, sample_best_first
from mtsm.decoding.stepping import Candidates
from mtsm.settings.groups import DecodeSettings, Settings
from mtsm.text.prefixes import encode_prefixes, one_for_each
from mtsm.text.tokenizer import Tokenizer


class Search(NamedTuple):
    """Beam search or sampling, with its arguments."""

    function: Callable[..., Candidates]
    rows_an_image: int  # Beams or samples.
    limits: Limits
    option: float | Sampler  # Beam search's is its length penalty.


class Searcher:
    """What turns regions into captions, in TensorFlow or in LiteRT."""

    vocabulary: Tokenizer
    decoding: DecodeSettings

    @property
    def feature_width(self) -> int:
        """The width of the features that it takes."""
        raise NotImplementedError

    def attention_weights(self, inputs: Mapping[str, Array]) -> Array | None:
        """Return how each of `token_ids` attends to the regions as the next word is chosen.

        The result is (images, captions, length, regions): the mean over heads and decoder layers.
        It is None for a decoder without attention.
        """
        raise NotImplementedError

    def region_shares(self, inputs: Mapping[str, Array]) -> Array | None:
        """Another name for `attention_weights`."""
        return self.attention_weights(inputs)

    def prompt_inputs(self, decoding: DecodeSettings) -> dict[str, Any]:
        """Return what a language model takes beside the regions. Other models refuse a prompt."""
        raise NotImplementedError

    def prepare_generation(self) -> None:
        """Build what has yet to be built, and raise if the captions would not be this model's."""
        raise NotImplementedError

    def generate(
        self,
        inputs: Mapping[str, Array],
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
        regions = self._checked_regions(inputs) | self.prompt_inputs(decoding)
        prefixes = None
        if prefix is not None:
            texts = one_for_each(prefix, len(regions["features"]))
            prefixes = encode_prefixes(texts, self.vocabulary, decoding.max_length)
        ngram = decoding.no_repeat_ngram or 0
        wanted = decoding.num_captions if decoding.early_stopping else 0
        limits = Limits(decoding.min_length, decoding.max_length, ngram, wanted, prefixes)
        if not decoding.is_sampling:
            beams = max(decoding.beam_size, decoding.num_captions)
            return self._run(
                Search(beam_search, beams, limits, decoding.length_penalty), regions, decoding
            )
        seed = [secrets.randbits(31) if decoding.seed is None else decoding.seed, 0]
        sampler = Sampler(
            np.array(seed, np.int32),
            decoding.temperature or 1.0,
            decoding.top_k or 0,
            decoding.top_p or 1.0,
        )
        search = Search(sample_best_first, decoding.num_captions, limits, sampler)
        return self._run(search, regions, decoding)

    def decoding_with(self, **changes: Any) -> DecodeSettings:
        """Return `decoding` with the changes that are not None."""
        given = {key: value for key, value in changes.items() if value is not None}
        return Settings(decode=self.decoding).override_group("decode", given).decode

    def _checked_regions(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Return `features`, `boxes` and `region_mask`, in the types that `_run` takes."""
        raise NotImplementedError

    def _run(
        self, search: Search, inputs: Mapping[str, Array], decoding: DecodeSettings
    ) -> Candidates:
        raise NotImplementedError

    def _require_width(self, features: Array) -> None:
        if features.shape[-1] != self.feature_width:
            raise ValueError(
                f"The features are {features.shape[-1]} wide, and model.feature_width is "
                f"{self.feature_width}."
            )
