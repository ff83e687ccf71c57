"""Which epoch's model a run keeps, and when it stops early."""

import math

from mtsm.runs.folder import CROSS_ENTROPY, SCST, Record, RunFolder
from mtsm.settings.groups import Settings
from mtsm.settings.rewards import CUSTOM_REWARD, parse_reward


def selection_score(record: Record, reward: str = "cider") -> float:
    """Return an epoch's validation scores, weighted as the reward weighs them."""
    if reward == CUSTOM_REWARD:  # It knows the training images alone.
        return float(record.get("reward", 0))
    weights = parse_reward(reward)
    return float(sum(weight * record.get(f"val_{name}", 0) for name, weight in weights.items()))


def best_epoch(history: list[Record], reward: str = "cider") -> Record:
    """Return the epoch with the highest score, then the lowest validation loss, then the latest."""
    return max(
        history, key=lambda r: (selection_score(r, reward), -r.get("val_loss", 0), r["epoch"])
    )


def kept_epoch(history: list[Record], settings: Settings) -> Record:
    """Return the epoch, of one stage's history, whose model the run keeps.

    In a fine-tuned run, none under its `floor` counts. Epoch 0 is then the stage's starting model.
    """
    stage = history[-1]["stage"]
    reward = settings.scst.reward if stage == SCST else "cider"
    fit = [one for one in history if selection_score(one, reward) >= one.get("floor", -math.inf)]
    if not fit:
        return {"stage": stage, "epoch": 0}
    return fit[-1] if settings.train.keep == "last" else best_epoch(fit, reward)


def kept_record(run: RunFolder) -> Record:
    """Return the epoch of a run's model, of whichever stage. It is empty if there is none."""
    histories = filter(None, map(run.read_history, (SCST, CROSS_ENTROPY)))
    kept = (kept_epoch(history, run.read_settings()) for history in histories)
    return next((record for record in kept if record["epoch"]), {})


def is_out_of_patience(history: list[Record], settings: Settings) -> bool:
    """Say whether as many epochs as the stage's patience have followed the kept one."""
    if not history:
        return False
    patience = (settings.scst if history[-1]["stage"] == SCST else settings.train).patience
    waited = history[-1]["epoch"] - kept_epoch(history, settings)["epoch"]
    return patience is not None and bool(waited >= patience)
