"""From the `decode` settings to a search, for TensorFlow and LiteRT alike."""

import secrets
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mtsm.decoding.beam_search import beam_search
from mtsm.decoding.constraints import Limits
from mtsm.decoding.sampling import Sampler, sample_best_first
from mtsm.decoding.stepping import Candidates
from mtsm.settings.groups import DecodeSettings
from mtsm.text.avoiding import encode_avoided
from mtsm.text.prefixes import encode_prefixes
from mtsm.text.tokenizer import Tokenizer

# Else the shortest beam wins. A minimum length would make it invent things about a blank image.
_DETAIL_PENALTY = 3.0


class Search(NamedTuple):
    """Beam search or sampling, with its arguments."""

    function: Callable[..., Candidates]
    rows_an_image: int  # Beams or samples.
    limits: Limits
    option: float | Sampler  # Beam search's is its length penalty.


def plan_search(
    decoding: DecodeSettings, prefixes: Sequence[str] | None, tokenizer: Tokenizer
) -> Search:
    """Return the search that the settings ask for, after each image's prefix if there are any."""
    forced = encode_prefixes(prefixes, tokenizer, decoding.max_length) if prefixes else None
    word_starts = tokenizer.word_starts if decoding.no_loops else None
    avoided = encode_avoided(decoding.avoid, tokenizer) if decoding.avoid else None
    ngram = decoding.no_repeat_ngram or 0
    wanted = decoding.num_captions if decoding.early_stopping else 0
    marks = tokenizer.sentence_marks if decoding.style == "detailed" else None
    lengths = decoding.min_length, decoding.max_length
    limits = Limits(*lengths, ngram, wanted, forced, word_starts, avoided, marks)
    if not decoding.is_sampling:
        beams = max(decoding.beam_size, decoding.num_captions)
        penalty = decoding.length_penalty + _DETAIL_PENALTY * (decoding.style == "detailed")
        return Search(beam_search, beams, limits, penalty)
    seed = [secrets.randbits(31) if decoding.seed is None else decoding.seed, 0]
    sampler = Sampler(
        np.array(seed, np.int32),
        decoding.temperature or 1.0,
        decoding.top_k or 0,
        decoding.top_p or 1.0,
    )
    return Search(sample_best_first, decoding.num_captions, limits, sampler)
