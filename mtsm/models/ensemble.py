"""Several captioners that choose each word together."""

import math
from collections.abc import Iterable
from typing import Any

from keras import ops

from mtsm.decoding.stepping import StepFunction
from mtsm.errors import SettingsError
from mtsm.layers.base import Tensor
from mtsm.models.captioner import Captioner
from mtsm.models.generation import GenerativeModel
from mtsm.models.inputs import Inputs
from mtsm.models.subclassing import overrides
from mtsm.settings.groups import DecodeSettings


class Ensemble(GenerativeModel):
    """Decodes with the mean of its models' next-word probabilities, and the first one's settings.

    Its `generate` takes the same arguments as a `Captioner`'s.

    Args:
        models: Of any presets, with the same words, trained on the same kind of features.

    Example:

    ```python
    other = mtsm.load("run/").model  # In practice, a run with another seed.
    both = mtsm.ImageCaptioner(captioner.extractor, mtsm.Ensemble([model, other]))
    print(both.caption(["dog.jpg"])[0].text)
    ```
    """

    def __init__(self, models: Iterable[Captioner]) -> None:
        self.models = tuple(models)
        if not self.models:
            raise SettingsError("An ensemble needs at least one model.")
        first = self.models[0]
        self.vocabulary, self.decoding = first.vocabulary, first.decoding
        for number, model in enumerate(self.models, 1):
            if model.vocabulary.tokens != self.vocabulary.tokens:
                raise SettingsError(
                    f"Model {number} of the ensemble has another vocabulary than the first, so "
                    "their probabilities cannot be averaged. Train them on the same captions, with "
                    "the same text settings."
                )
            if model.feature_width != self.feature_width:
                raise SettingsError(
                    f"Model {number} of the ensemble takes features {model.feature_width} wide, "
                    f"and the first {self.feature_width}. Train them on the same features."
                )

    @property
    def feature_width(self) -> int:
        return self.models[0].feature_width

    def encode(self, inputs: Inputs) -> list[Any]:
        return [model.encode(inputs) for model in self.models]

    def attention_weights(self, inputs: Inputs) -> Tensor | None:
        each = [model.attention_weights(inputs) for model in self.models]
        found = [weights for weights in each if weights is not None]
        return sum(found) / len(found) if found else None

    def prompt_inputs(self, decoding: DecodeSettings) -> dict[str, Any]:
        each = [model.prompt_inputs(decoding) for model in self.models]
        return {name: value for inputs in each for name, value in inputs.items()}

    def prepare_generation(self) -> None:
        for model in self.models:
            model.prepare_generation()

    def empty_caches(self, rows: Tensor) -> list[Any]:
        return [model.empty_caches(rows) for model in self.models]

    def step(
        self, memories: list[Any], token_ids: Tensor, position: Tensor, caches: list[Any]
    ) -> tuple[Tensor, list[Any]]:
        steps = [
            model.step(memory, token_ids, position, cache)
            for model, memory, cache in zip(self.models, memories, caches, strict=True)
        ]
        return _mean(steps)

    def step_function(self, inputs: Inputs) -> StepFunction:
        if overrides(type(self), Ensemble, "step", "encode"):
            return super().step_function(inputs)
        functions = [model.step_function(inputs) for model in self.models]
        return lambda token_ids, position, caches: _mean(
            [step(token_ids, position, own) for step, own in zip(functions, caches, strict=True)]
        )


def _mean(steps: list[tuple[Tensor, Any]]) -> tuple[Tensor, list[Any]]:
    each = ops.stack([ops.log_softmax(logits) for logits, _ in steps])
    return ops.logsumexp(each, axis=0) - math.log(len(steps)), [cache for _, cache in steps]
