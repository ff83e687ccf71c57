"""What SCST maximises."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from mtsm.datasets.dataset import Dataset
from mtsm.errors import SettingsError
from mtsm.metrics.metric import RewardFunction, TrainingCaptions, get_metric
from mtsm.settings.rewards import CUSTOM_REWARD, parse_reward
from mtsm.text.tokenizer import Tokenizer

Reward = str | RewardFunction | Mapping[Any, float]


def make_reward(reward: Reward, dataset: Dataset, vocabulary: Tokenizer) -> RewardFunction:
    """Return SCST's reward function, which gives one number for each caption.

    The function takes token ids (captions, length) without the start token, and the index in
    `dataset` of each caption's image. The end token counts as a word, or a caption would gain by
    breaking off in the middle of a common phrase.

    Args:
        reward: A name such as "cider", a function of your own, or a mapping of those to weights.
        dataset: The references and CIDEr's document frequencies come from it.
        vocabulary: The model's tokenizer.

    Example:

    ```python
    reward = mtsm.make_reward({"cider": 1, "bleu": 0.5}, dataset.split("train"), vocabulary)
    reward(np.array([vocabulary.encode("a dog runs")[1:]]), np.array([0])).shape  # (1,)
    ```
    """
    terms = dict(reward) if isinstance(reward, Mapping) else {reward: 1.0}
    if not terms or not all(callable(term) or isinstance(term, str) for term in terms):
        raise SettingsError(f"A reward is a name, a function or a mapping of them, not {reward!r}.")
    functions = [(term, weight) for term, weight in terms.items() if callable(term)]
    named = [
        (metric, weight * factor)
        for term, weight in terms.items()
        if isinstance(term, str)
        for metric, factor in _parse(term).items()
    ]
    if named:
        functions.append((_against_references(named, dataset, vocabulary), 1.0))
    return functools.partial(_weighted_sum, functions)


def reward_name(reward: Reward) -> str:
    """Return a reward as the value of `scst.reward`."""
    if isinstance(reward, str):
        return reward
    if not isinstance(reward, Mapping) or not all(isinstance(term, str) for term in reward):
        return CUSTOM_REWARD
    return "+".join(
        f"{np.format_float_positional(weight * factor, trim='-')}*{metric}"
        for term, weight in reward.items()
        for metric, factor in _parse(term).items()
    )


def _parse(text: str) -> dict[str, float]:
    try:
        return parse_reward(text)
    except ValueError as error:
        raise SettingsError(f"In the scst settings, {error}.") from None


def _against_references(
    metrics: list[tuple[str, float]], dataset: Dataset, tokenizer: Tokenizer
) -> RewardFunction:
    training = TrainingCaptions([example.captions for example in dataset], tokenizer, dataset)
    functions = [(get_metric(name).reward(training), weight) for name, weight in metrics]

    def reward(token_ids: np.ndarray, images: np.ndarray) -> np.ndarray:
        if not all(training.references[image] for image in images):
            raise SettingsError("An image that has no captions cannot be given a reward.")
        return _weighted_sum(functions, token_ids, images)

    return reward


def _weighted_sum(
    functions: list[tuple[RewardFunction, float]], token_ids: Any, images: Any
) -> np.ndarray:
    token_ids, images = np.asarray(token_ids), np.asarray(images)
    values = [weight * _checked(f(token_ids, images), len(images)) for f, weight in functions]
    return np.asarray(np.sum(values, axis=0))


def _checked(values: Any, count: int) -> np.ndarray:
    array = np.asarray(values, np.float64)
    if array.shape != (count,):
        raise SettingsError(
            f"The reward must give one number for each of {count} captions, and gave the shape "
            f"{array.shape}."
        )
    if not np.isfinite(array).all():
        raise SettingsError("The reward gave a number that is not finite.")
    return array
