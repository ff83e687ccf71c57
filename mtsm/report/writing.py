"""The report on one or more runs."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mtsm.datasets.dataset import Dataset, Example
from mtsm.errors import DatasetError, SettingsError
from mtsm.evaluation.scoring import quick_scores
from mtsm.features.extraction import extract_features
from mtsm.features.store import FeatureStore, stored_settings
from mtsm.inference.loop import Extracted, caption_each
from mtsm.metrics.bootstrap import COMPARED, compare
from mtsm.metrics.scoring import Scores
from mtsm.outputs.destinations import REPORT, check_page
from mtsm.outputs.gallery import Card, Line
from mtsm.outputs.page import thumbnail_url, write_page
from mtsm.report.curves import colour, draw_curves
from mtsm.runs.folder import SCST, Record, RunFolder
from mtsm.runs.in_keras import load_in_keras
from mtsm.settings.groups import FeatureSettings
from mtsm.utils.files import PathLike, local_path

_IMAGES_PER_GROUP = 6


class _Run(NamedTuple):
    runtime: Any
    store: FeatureStore  # With the report's images.


def write_report(
    runs: PathLike | Iterable[PathLike],
    out: PathLike,
    dataset: Dataset | None = None,
    *,
    features: PathLike | None = None,
    progress: bool = True,
) -> Path:
    """Write one self-contained HTML file about some runs, and return its path.

    Args:
        runs: The others are compared with the first.
        out: The file.
        dataset: The images to score and to show, such as a validation split. Without it, the
            report has the curves and the settings alone.
        features: A store, for the runs whose settings it matches. Others use their usual one.
        progress: Show progress bars.

    Example:

    ```python
    mtsm.write_report(["run/"], "report.html", dataset.split("val"))
    ```
    """
    names = [os.fspath(run) for run in ([runs] if isinstance(runs, str | os.PathLike) else runs)]
    if not names:
        raise SettingsError("A report needs at least one run.")
    check_page(out := local_path(out), REPORT)
    folders = list(map(RunFolder.find, names))
    settings, histories = list(map(_settings, folders)), list(map(_history, folders))
    summaries = [
        {
            "name": Path(name).name if Path(name).is_absolute() else name,  # A report is shared.
            "colour": colour(index),
            "epochs": sum(record["stage"] != SCST for record in history),
            "scst_epochs": sum(record["stage"] == SCST for record in history),
            "minutes": sum(record.get("seconds", 0) for record in history) / 60,
        }
        for index, (name, history) in enumerate(zip(names, histories, strict=True))
    ]
    rows = {name: [run_settings[name] for run_settings in settings] for name in settings[0]}
    write_page(
        out,
        "report.html",
        runs=summaries,
        curves=draw_curves(histories),
        settings=rows,
        differing={name: values for name, values in rows.items() if len({*values} - {""}) > 1},
        results=None if dataset is None else _results(folders, dataset, features, progress),
    )
    return out


def _settings(run: RunFolder) -> dict[str, str]:
    """Return each value as text, left empty for the groups that `mtsm.save` cannot know."""
    settings = run.read_settings()
    values, groups = settings.flatten(), settings.model_fields_set
    return {
        name: str(value) if name.split(".")[0] in groups else "" for name, value in values.items()
    }


def _history(run: RunFolder) -> list[Record]:
    return [
        {key: value for key, value in record.items() if isinstance(value, int | float)}
        | {"stage": record["stage"]}
        for record in run.read_history()
    ]


def _results(
    folders: Sequence[RunFolder], dataset: Dataset, features: PathLike | None, progress: bool
) -> dict[str, Any]:
    dataset = dataset.filter(lambda example: example.captions)
    if not dataset:
        raise DatasetError(f"These images of {dataset.source} have no captions to score against.")
    stores = zip(folders, _stores(folders, features), strict=True)
    runs = [_open(folder, dataset, store, progress) for folder, store in stores]
    dataset = dataset.filter(lambda example: all(run.store.key_of(example) for run in runs))
    # Scores can be compared only if they count the same units.
    characters = any(run.runtime.vocabulary.settings.characters for run in runs)
    scores = [
        quick_scores(run.runtime, dataset, run.store, progress=progress, characters=characters)
        for run in runs
    ]
    return {
        "source": dataset.source.name or dataset.source.resolve().name,
        "splits": " and ".join(dataset.splits),
        "images": len(dataset),
        "metrics": [name for name in COMPARED[::-1] if scores[0][name] is not None],
        "scores": scores,
        "differences": [compare(run_scores, scores[0]) for run_scores in scores[1:]],
        "groups": {
            title: _cards(examples, runs, scores)
            for title, examples in _choose_examples(dataset, scores[0]).items()
            if examples
        },
    }


def _open(folder: RunFolder, dataset: Dataset, features: PathLike | None, progress: bool) -> _Run:
    captioner = load_in_keras([folder], None)
    # An image is captioned twice, for its score and for its card, so sampling is turned off.
    no_sampling = dict.fromkeys(["temperature", "top_k", "top_p"]) | {"num_captions": 1}
    captioner.model.decoding = captioner.model.decoding.model_copy(update=no_sampling)
    store = extract_features(dataset, captioner.extractor, features, progress=progress)
    return _Run(captioner.runtime, store)


def _explain(run: _Run, examples: Sequence[Example]) -> Iterable[Any]:
    stored = (Extracted(run.store[key], x.path) for x in examples if (key := run.store.key_of(x)))
    return caption_each(run.runtime, stored, attention=True)


def _stores(folders: Sequence[RunFolder], given: PathLike | None) -> list[PathLike | None]:
    """Return each run's store: `given` for those that it was made for, and otherwise its own."""

    def kind(settings: FeatureSettings) -> object:
        return settings.imported or settings

    kinds = [kind(folder.load_manifest().store_settings) for folder in folders]
    stored = stored_settings(given) if given else None
    # A new store goes to the first run. So does one that fits no run, which then refuses it.
    kind_of_given = kind(stored) if stored and kind(stored) in kinds else kinds[0]
    return [
        given if given and run_kind == kind_of_given else folder.stored_features()
        for folder, run_kind in zip(folders, kinds, strict=True)
    ]


def _choose_examples(dataset: Dataset, scores: Scores) -> dict[str, list[Example]]:
    """Return the best, the worst and some others by CIDEr, no image twice."""
    ranked = sorted(dataset, key=lambda example: scores.per_image[example.image_id]["CIDEr"] or 0)
    count = min(_IMAGES_PER_GROUP, len(ranked) // 3)
    others = ranked[count : len(ranked) - count]
    sampled = np.random.default_rng(0).permutation(len(others))[:_IMAGES_PER_GROUP]
    return {
        "Best": ranked[::-1][:count],
        "Worst": ranked[:count],
        "Random": [others[index] for index in sampled],
    }


def _cards(
    examples: Sequence[Example], runs: Sequence[_Run], scores: Sequence[Scores]
) -> list[Card]:
    cards = []
    for example, *captions in zip(
        examples, *(_explain(run, examples) for run in runs), strict=True
    ):
        values = (run_scores.per_image[example.image_id]["CIDEr"] for run_scores in scores)
        ciders = ("" if value is None else f"CIDEr {value:.0f}" for value in values)
        lines = list(map(Line, captions, range(len(runs)), ciders))
        cards.append(Card(example.name, thumbnail_url(example.path), lines, example.captions))
    return cards
