"""A Keras model's captions, computed in int8."""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from mtsm.litert.cache import in_int8
from mtsm.litert.network import Network
from mtsm.models.converting import frozen_copy, members_of, require_plain_search, trace_decoder
from mtsm.models.generator import Generator
from mtsm.models.litert_searcher import LiteRtSearcher
from mtsm.settings.groups import DecodeSettings

_SAMPLE = 256


class Int8Searcher(LiteRtSearcher):
    """Follows the model's settings and weights. Attention weights stay in floating point."""

    def __init__(self, model: Generator) -> None:
        self.model, self.vocabulary = model, model.vocabulary
        self._weights: list[tuple[int, int]] = []
        self._converted: dict[object, Network] = {}

    @property
    def decoding(self) -> DecodeSettings:  # type: ignore[override]
        return self.model.decoding

    @property
    def feature_width(self) -> int:
        return self.model.feature_width

    def attention_weights(self, inputs: Mapping[str, Any]) -> Any:
        return self.model.region_shares(inputs)

    def prompt_inputs(self, decoding: DecodeSettings) -> dict[str, Any]:
        return self.model.prompt_inputs(decoding)

    def prepare_generation(self) -> None:
        require_plain_search(self.model)
        self.model.prepare_generation()

    def network(self, decoding: DecodeSettings) -> Network:
        weights = [_fingerprint(x) for member in members_of(self.model) for x in member.weights]
        if weights != self._weights:
            self._weights, self._converted = weights, {}
        # Adapters are merged, and a prompt turns them off.
        converted, key = self._converted, (decoding.adapter_scale, decoding.prompt is None)
        if key not in converted:
            signatures = trace_decoder(frozen_copy(self.model, decoding))
            converted[key] = in_int8(signatures, "the decoder")
        return converted[key]


def _fingerprint(weight: Any) -> tuple[int, int]:
    """A sum of all bits, and a sample for their order. Hashing all would outlast a search."""
    bits = np.asarray(weight.value.read_value()).ravel().view(np.uint16)
    return int(bits.sum(dtype=np.uint16)), zlib.crc32(bits[:: len(bits) // _SAMPLE | 1].tobytes())
