"""What SCST maximises."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mtsm.datasets.dataset import Dataset
from mtsm.errors import SettingsError
from mtsm.metrics.references import References
from mtsm.metrics.token_metrics import TOKEN_METRICS
from mtsm.reward_names import CUSTOM_REWARD, parse_reward
from mtsm.text.vocabulary import Vocabulary

# (token ids (captions, length), the index in the data set of each one's image) -> (captions,).
# A caption is its words, the end token, then padding.
RewardFunction = Callable[[np.ndarray, np.ndarray], Any]
Reward = str | RewardFunction | Mapping[Any, float]


def make_reward(reward: Reward, dataset: Dataset, vocabulary: Vocabulary) -> RewardFunction:
    """Return the function for a name, a user's own function, or a mapping of those to weights.

    The references and CIDEr's document frequencies come from `dataset`. The end token counts as a
    word, or a caption would gain by breaking off in the middle of a common phrase.

    Example:

    ```python
    cider = mtsm.make_reward("cider", train, vocabulary)
    cider(np.array([vocabulary.encode("a dog runs")[1:]]), np.array([0]))
    ```
    """
    terms = dict(reward) if isinstance(reward, Mapping) else {reward: 1.0}
    if not terms or not all(callable(term) or isinstance(term, str) for term in terms):
        raise SettingsError(f"A reward is a name, a function or a mapping of them, not {reward!r}.")
    functions = [(term, weight) for term, weight in terms.items() if callable(term)]
    named = [
        (TOKEN_METRICS[metric], weight * share)
        for term, weight in terms.items()
        if isinstance(term, str)
        for metric, share in _parse(term).items()
    ]
    if named:
        functions.append((_against_references(named, dataset, vocabulary), 1.0))

    def total(token_ids: np.ndarray, images: np.ndarray) -> np.ndarray:
        token_ids, images = np.asarray(token_ids), np.asarray(images)
        values = [weight * _checked(f(token_ids, images), len(images)) for f, weight in functions]
        return np.asarray(np.sum(values, axis=0))

    return total


def reward_name(reward: Reward) -> str:
    """Return what stands for a reward in `scst.reward`."""
    if isinstance(reward, str):
        return reward
    if not isinstance(reward, Mapping) or not all(isinstance(term, str) for term in reward):
        return CUSTOM_REWARD
    return "+".join(
        f"{np.format_float_positional(weight * share, trim='-')}*{metric}"
        for term, weight in reward.items()
        for metric, share in _parse(term).items()
    )


def _parse(text: str) -> dict[str, float]:
    try:
        return parse_reward(text)
    except ValueError as error:
        raise SettingsError(f"In the scst settings, {error}.") from None


def _against_references(
    metrics: list[tuple[Any, float]], dataset: Dataset, vocabulary: Vocabulary
) -> RewardFunction:
    sizes = np.array([len(example.captions) for example in dataset])
    encoded = iter(vocabulary.encode_references(dataset.captions))
    references = References([list(itertools.islice(encoded, size)) for size in sizes if size])
    numbers = np.cumsum(sizes > 0) - 1  # An image without captions is not a document.

    def reward(token_ids: np.ndarray, images: np.ndarray) -> Any:
        if not sizes[images].all():
            raise SettingsError("An image that has no captions cannot be given a reward.")
        return sum(weight * f(references, token_ids, numbers[images]) for f, weight in metrics)

    return reward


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
