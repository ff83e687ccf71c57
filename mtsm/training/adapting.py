"""Which settings adapt to a run's data, and which stay as an earlier run had them."""

import logging
from collections.abc import Collection
from typing import Any

from mtsm.datasets.dataset import Dataset
from mtsm.evaluation.adaptation import adaptations
from mtsm.runs.folder import RunFolder
from mtsm.settings.groups import Settings
from mtsm.text.tokenizer import Tokenizer

_SPELLING = ("text.characters", "text.verbatim")  # A vocabulary is made for one value of each.

logger = logging.getLogger(__name__)


def adapt(
    settings: Settings,
    dataset: Dataset,
    chosen: Collection[str] | None,
    earlier: RunFolder | None = None,
    *,
    is_begun: bool = False,
    known: Tokenizer | None = None,
) -> tuple[Settings, dict[str, Any]]:
    """Return the adapted settings, and the original value of each one that changed.

    Args:
        chosen: The names of the settings that stay as they are. None for all.
        earlier: The run that is resumed, or else the one that is started from.
        is_begun: Whether training resumes from a checkpoint of `earlier`.
        known: The vocabulary that this run inherits, if it starts from another.
    """
    given, originals, stored = settings.flatten(), {}, {}
    if earlier is not None:
        manifest = earlier.load_manifest()
        stored, originals = manifest.settings.flatten(), manifest.adapted
    inherited = {name: was for name, was in originals.items() if given[name] == stored[name]}
    if chosen is None:
        return settings, inherited
    originals = {name: was for name, was in originals.items() if name not in chosen}
    if is_begun:
        return settings.override({name: stored[name] for name in originals}), originals

    # What suited the earlier data is undone first: even the same file may have grown.
    base = {name: was for name, was in inherited.items() if name in originals}
    keep = set(chosen)
    if earlier is not None and earlier.was_trained_on(dataset.source):
        keep |= given.keys() - originals.keys()  # They may have been chosen for this very data.
    spelling = [name for name in _SPELLING if known is not None and name not in chosen]
    base |= {name: stored[name] for name in spelling}
    settings = settings.override(base)
    found = adaptations(settings, dataset, keep | {*spelling}, known)
    for change in found:
        logger.info("%s To choose yourself, use --set.", change)
    originals = {change.name: settings.flatten()[change.name] for change in found}
    originals |= {name: False for name in _SPELLING if base.get(name)}
    return settings.override({change.name: change.value for change in found}), originals
