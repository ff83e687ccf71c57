"""Arguments and options that several commands share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import mtsm

EXISTING = click.Path(exists=True, path_type=Path)
EXISTING_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)


def settings_from(preset: str | None, changes: dict[str, str]) -> "mtsm.Settings":
    """Return what `--preset` and `--set` describe."""
    from mtsm.presets import DEFAULT_PRESET

    return mtsm.get_preset(preset or DEFAULT_PRESET).override(changes)


def load_runs(
    runs: Sequence[Path], changes: dict[str, Any], **flags: Any
) -> "mtsm.ImageCaptioner[Any]":
    """Load a run, or several as an ensemble, decoding as `--set` and the `decode` flags say."""
    if others := [name for name in changes if not name.startswith("decode.")]:
        raise click.UsageError(f"Only decode settings apply to a trained model, not {others[0]}.")
    changes = changes | {
        f"decode.{key}": value for key, value in flags.items() if value is not None
    }
    captioner = mtsm.load(runs[0]) if len(runs) == 1 else mtsm.load_ensemble(runs)
    model = captioner.model
    model.decoding = mtsm.Settings(decode=model.decoding).override(changes).decode
    return captioner


def stored_features(run: "mtsm.RunFolder") -> Path | None:
    """Return the store that a run was trained on, if it is still there."""
    path = run.read_manifest().get("data", {}).get("features")
    return Path(path) if path and Path(path, "store.json").is_file() else None


def short_name(dataset: Path) -> str:
    """Return what a data set is called in the names of runs and results."""
    return dataset.resolve().name if dataset.is_dir() else dataset.stem


def _parse_changes(
    ctx: click.Context, parameter: click.Parameter, values: tuple[str, ...]
) -> dict[str, str]:
    changes = {}
    for text in values:
        name, equals, value = text.partition("=")
        if not equals:
            raise click.BadParameter(f"{text!r} is not GROUP.KEY=VALUE, such as model.width=128.")
        changes[name.strip()] = value.strip()
    return changes


preset = click.option(
    "--preset", metavar="NAME", help="One of `mtsm presets`.  [default: mtsm-small]"
)
changes = click.option(
    "--set",
    "changes",
    metavar="GROUP.KEY=VALUE",
    multiple=True,
    callback=_parse_changes,
    help="Change a setting. Repeat it for more.",
)
images = click.option(
    "--images", type=EXISTING_FOLDER, help="The images, if they are not beside the captions."
)
features = click.option(
    "--features", type=FOLDER, metavar="STORE", help="The feature store.  [default: in the cache]"
)
beam_size = click.option(
    "--beam-size", type=click.IntRange(min=1), help="1 is greedy search.  [default: the run's]"
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
progress = click.option(
    "--progress/--no-progress", default=True, help="Show progress bars on standard error."
)
