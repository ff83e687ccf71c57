"""The text of `scst.reward`, such as "cider + 0.5*bleu4"."""

import math

from mtsm.settings.seams import REWARDS, spelling

CUSTOM_REWARD = "custom"  # Stands in a run's settings for a function given in Python.


def parse_reward(text: str) -> dict[str, float]:
    """Return the weight of each metric, under the name that its score has."""
    weights: dict[str, float] = {}
    for term in text.split("+"):
        factor, _, name = term.rpartition("*")
        metric = REWARDS.get(spelling(name))
        try:
            weight = float(factor or 1)
        except ValueError:
            weight = math.nan
        if metric is None or not 0 < weight < math.inf:
            raise ValueError(
                f"the reward cannot be {text!r}: use cider, bleu4, rouge, match, a metric that you "
                "have registered, or a sum with weights above zero, such as cider+0.5*bleu4"
            )
        weights[metric] = weights.get(metric, 0) + weight
    return weights
