"""A run in int8: its Keras model, converted for LiteRT when it is first used."""

from typing import Any

from mtsm.decoding.search import plan_search
from mtsm.decoding.stepping import Candidates
from mtsm.models.generation import GenerativeModel
from mtsm.runtimes.keras import KerasRuntime
from mtsm.runtimes.litert.cache import fingerprints, in_int8
from mtsm.runtimes.litert.network import Network
from mtsm.runtimes.litert.search import search
from mtsm.runtimes.litert.tracing import (
    frozen_copy,
    members_of,
    require_plain_search,
    trace_decoder,
)
from mtsm.runtimes.runtime import Request
from mtsm.settings.groups import DecodeSettings


class ConvertedRun(KerasRuntime):
    """Attention weights stay in floating point."""

    def __init__(self, model: GenerativeModel, extractor: Any = None) -> None:
        super().__init__(model, extractor)
        self._weights: list[tuple[int, int]] = []
        self._converted: dict[object, Network] = {}

    def prepare(self, request: Request) -> None:
        require_plain_search(self.model)
        super().prepare(request)

    def search(self, inputs: dict[str, Any], request: Request) -> Candidates:
        self.model.checked_features(inputs)
        plan = plan_search(request.decoding, request.prefixes, self.vocabulary)
        inputs = inputs | self.model.prompt_inputs(request.decoding)
        return search(self.network(request.decoding), inputs, plan, self.vocabulary.special_ids)

    def network(self, decoding: DecodeSettings) -> Network:
        """Return the decoder for these settings, converted again if its weights have changed."""
        weights = fingerprints(x.value for one in members_of(self.model) for x in one.weights)
        if weights != self._weights:
            self._weights, self._converted = weights, {}
        # Adapters are merged, and a prompt turns them off.
        converted, key = self._converted, (decoding.adapter_scale, decoding.prompt is None)
        if key not in converted:
            signatures = trace_decoder(frozen_copy(self.model, decoding))
            converted[key] = in_int8(signatures, "the decoder")
        return converted[key]
