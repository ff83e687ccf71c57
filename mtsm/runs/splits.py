"""The splits that mtsm chose for a run. They go by name, so they would move when names change."""

import collections
import dataclasses
import json
import logging
from collections.abc import Mapping

from mtsm.datasets.dataset import Dataset, Example
from mtsm.errors import ImageError, RunError
from mtsm.runs.folder import RunFolder
from mtsm.utils.files import write_json

logger = logging.getLogger(__name__)


def splits_by_key(dataset: Dataset) -> dict[str, list[str]]:
    """Return each split's images, by their bytes, unless the data set has splits of its own."""
    names = dataset.splits if dataset.is_split_by_seed else ()
    return {name: sorted(map(_key, dataset.split(name))) for name in names}


def record_splits(dataset: Dataset, run: RunFolder) -> None:
    """Write them into the run."""
    if splits := splits_by_key(dataset):
        write_json(run.splits, splits)
    else:
        run.splits.unlink(missing_ok=True)


def with_recorded_splits(dataset: Dataset, run: RunFolder) -> Dataset:
    """Return the data set with the images that the run knows in the splits that they had there.

    Args:
        dataset: If it defines its own splits, it is returned as it is.
        run: The `RunFolder` of a run that was trained on it.

    Example:

    ```python
    test = mtsm.with_recorded_splits(dataset, mtsm.RunFolder("run/")).split("test")
    ```
    """
    try:
        return with_splits(dataset, json.loads(run.splits.read_bytes()))
    except FileNotFoundError:
        return dataset
    except (ValueError, TypeError, AttributeError) as error:
        raise RunError(f"{run.splits} is damaged ({error!r}). Copy the run again.") from None


def with_splits(dataset: Dataset, splits: Mapping[str, list[str]]) -> Dataset:
    """Undo `splits_by_key`. An image that is new keeps its split."""
    if not (dataset.is_split_by_seed and splits):
        return dataset
    recorded = collections.defaultdict(list)
    for split, keys in splits.items():
        for key in keys:
            recorded[key].append(split)

    def as_recorded(example: Example) -> Example:
        own = recorded.get(_key(example), [example.split])  # Several, for copies of one image.
        return example if example.split in own else dataclasses.replace(example, split=own[0])

    examples = tuple(map(as_recorded, dataset))
    if moved := sum(new is not old for new, old in zip(examples, dataset, strict=True)):
        logger.info("%d images go back to the splits that the run had for them.", moved)
    return dataclasses.replace(dataset, examples=examples)


def _key(example: Example) -> str:
    try:
        return example.key()
    except ImageError:  # Imported features need no files.
        return example.path.name
