"""Which settings adapt to a run's data, and which stay as an earlier run had them."""

import logging
from collections.abc import Collection
from typing import Any

from mtsm.adaptation import adaptations
from mtsm.config import Settings
from mtsm.datasets.dataset import Dataset
from mtsm.run_folder import RunFolder

_CHARACTERS = "text.characters"

logger = logging.getLogger(__name__)


def adapt(
    settings: Settings,
    dataset: Dataset,
    chosen: Collection[str] | None,
    earlier: RunFolder | None,
    keeps_vocabulary: bool,
) -> tuple[Settings, dict[str, Any]]:
    """Return the settings, and what each that has adapted was before.

    Args:
        chosen: The names of the settings that stay as they are. None for all.
        earlier: The run that is resumed, or else the one that is started from.
        keeps_vocabulary: Whether `earlier` hands its vocabulary on.
    """
    given, originals, stored = settings.flatten(), {}, {}
    if earlier is not None:
        stored = earlier.read_settings().flatten()
        originals = earlier.read_manifest().get("adapted", {})
    if chosen is None:
        return settings, {
            name: was for name, was in originals.items() if given[name] == stored[name]
        }
    originals = {name: was for name, was in originals.items() if name not in chosen}
    fixed = (
        {_CHARACTERS: stored[_CHARACTERS]} if keeps_vocabulary and _CHARACTERS not in chosen else {}
    )
    if earlier is not None and earlier.was_trained_on(dataset.source):
        return settings.override({name: stored[name] for name in originals} | fixed), originals

    # What suited the earlier data is undone first.
    undone = {name: was for name, was in originals.items() if given[name] == stored[name]}
    settings = settings.override(undone | fixed)
    found = adaptations(settings, dataset, [*chosen, *fixed])
    for change in found:
        logger.info("%s To choose yourself, use --set.", change)
    originals = {change.name: settings.flatten()[change.name] for change in found}
    if fixed.get(_CHARACTERS):
        originals[_CHARACTERS] = False
    return settings.override({change.name: change.value for change in found}), originals
