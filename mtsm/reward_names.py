"""The text of `scst.reward`, such as "cider + 0.5*bleu4"."""

import math
import re

CUSTOM_REWARD = "custom"  # Stands in a run's settings for a function given in Python.

_METRICS = {
    "cider": "CIDEr",
    "ciderd": "CIDEr",
    "bleu": "BLEU-4",
    "bleu4": "BLEU-4",
    "rouge": "ROUGE-L",
    "rougel": "ROUGE-L",
}


def parse_reward(text: str) -> dict[str, float]:
    """Return the weight of each metric, under the name that its score has."""
    weights: dict[str, float] = {}
    for term in text.split("+"):
        factor, _, name = term.rpartition("*")
        metric = _METRICS.get(re.sub(r"(?<=\w)[-_]", "", name.strip().lower()))
        try:
            weight = float(factor or 1)
        except ValueError:
            weight = math.nan
        if metric is None or not 0 < weight < math.inf:
            raise ValueError(
                f"the reward cannot be {text!r}: use cider, bleu4, rouge, or a sum with weights "
                "above zero, such as cider+0.5*bleu4"
            )
        weights[metric] = weights.get(metric, 0) + weight
    return weights
