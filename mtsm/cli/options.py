"""Arguments and options that several commands share."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click

import mtsm
from mtsm.datasets.read_options import flag
from mtsm.errors import RunError, SettingsError
from mtsm.settings.seams import PRECISIONS, WriterEntry
from mtsm.utils.files import PathLike, local_path


class _Local(click.Path):
    """A path, and not an address such as gs://bucket/model."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            path = local_path(value)
        except SettingsError as error:
            self.fail(str(error), param, ctx)
        super().convert(value, param, ctx)
        return path


EXISTING = _Local(exists=True)
EXISTING_FILE = _Local(exists=True, dir_okay=False)
EXISTING_FOLDER = _Local(exists=True, file_okay=False)
FOLDER = _Local(file_okay=False)
FILE = _Local(dir_okay=False)
PRECISION = click.Choice(["auto", *PRECISIONS])
AUTO_FOR_GENERAL = "auto for `general` on a CPU, and otherwise the run's"


class _Run(_Local):
    """A folder that exists, a shipped captioner's name, or an address on the Hub."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            if mtsm.RunFolder.find(value).is_read_only:
                return value
        except SettingsError as error:
            self.fail(str(error), param, ctx)
        except RunError as error:
            raise click.ClickException(str(error)) from error
        path: Any = super().convert(value, param, ctx)
        # `./general` is a folder, but a Path drops the dot.
        return path.absolute() if mtsm.RunFolder.find(path).is_packaged else path


RUN = _Run(exists=True, file_okay=False)

_READING = (
    ("image_column", "COLUMN", "A table's column of images: its name, or its number from 1."),
    ("caption_columns", "COLUMN", "Its column of captions. Repeat it for more."),
    ("split_column", "COLUMN", "Its column of train, val and test, or `none`."),
    ("group_column", "COLUMN", "Images with one value in this column stay in one split."),
    ("separator", "CHARACTER", "Between a table's cells; `tab` for a tab."),
    ("encoding", "NAME", "Of the caption file, such as cp1252."),
    ("sheet", "NAME", "Of an xlsx workbook, or the key of a list in a JSON object."),
    ("list_items", "KIND", "What a list in a cell holds: `captions`, or one caption's `words`."),
)


def settings_from(preset: str | None, changes: dict[str, str]) -> "mtsm.Settings":
    """Return what `--preset` and `--set` describe."""
    from mtsm.settings.presets import DEFAULT_PRESET

    return mtsm.get_preset(preset or DEFAULT_PRESET).override(changes)


def decode_changes(changes: dict[str, Any], **flags: Any) -> dict[str, Any]:
    """Return what `--set` and the flags change in a trained model's `decode` settings."""
    if others := [name for name in changes if not name.startswith("decode.")]:
        raise click.UsageError(f"Only decode settings apply to a trained model, not {others[0]}.")
    given = {key: value for key, value in flags.items() if value is not None}
    return {name.removeprefix("decode."): value for name, value in changes.items()} | given


def load_dataset(
    source: Path, images: Path | None, reading: dict[str, Any], run: PathLike | None = None
) -> "mtsm.Dataset":
    """Read a data set. If `run` was trained on it, reuse its options to get the same splits."""
    from mtsm.runs.splits import with_recorded_splits

    folder = None if run is None else mtsm.RunFolder.find(run)
    if folder and folder.was_trained_on(source) and (data := folder.load_manifest().data):
        reading = data.options | reading
        if images is None and data.images and data.images.is_dir():
            images = data.images
    dataset = mtsm.load_dataset(source, images, **reading)
    return with_recorded_splits(dataset, folder) if folder else dataset


def reading(function: Callable[..., None]) -> Callable[..., None]:
    """Add the options for caption files, and pass those that are given as one `reading`."""

    @functools.wraps(function)
    def command(**arguments: Any) -> None:
        values = {name: arguments.pop(name) for name, *_ in _READING}
        function(reading={name: value for name, value in values.items() if value}, **arguments)

    for name, metavar, text in reversed(_READING):
        many = name.endswith("columns")
        command = click.option(flag(name), name, metavar=metavar, multiple=many, help=text)(command)
    return command


def writers(entries: Mapping[str, WriterEntry]) -> Callable[..., Any]:
    """Add an option for each writer."""

    def add(function: Callable[..., None]) -> Callable[..., None]:
        for name, entry in reversed(list(entries.items())):
            kind: Any = {"type": FILE} if entry.takes_file else {"is_flag": True}
            function = click.option(f"--{name}", help=entry.help, **kind)(function)
        return function

    return add


def split(default: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Add `--split`, with a help text that names its default."""

    def check(ctx: click.Context, parameter: click.Parameter, name: str | None) -> str | None:
        from mtsm.datasets.splits.assignment import canonical_split

        if name is not None and canonical_split(name) is None:
            raise click.BadParameter(f"{name!r} is not train, val or test.")
        return name

    return click.option("--split", metavar="NAME", callback=check, help=default)


def precision(default: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Add `--precision`, with a help text that names its default."""
    return click.option(
        "--precision",
        type=PRECISION,
        help="Of the extractor; int8, on a CPU, covers the decoder too. `auto` is int8 for "
        f"`general` on a CPU, and otherwise the fastest floating-point type.  [default: {default}]",
    )


def short_name(dataset: Path) -> str:
    """Return what a data set is called in the names of runs and results."""
    return dataset.resolve().name if dataset.is_dir() else dataset.stem


def _parse_changes(
    ctx: click.Context, parameter: click.Parameter, values: tuple[str, ...]
) -> dict[str, str]:
    from mtsm.settings.as_text import parse_changes

    try:
        return parse_changes(values)
    except SettingsError as error:
        raise click.BadParameter(str(error)) from None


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
spice = click.option("--spice", is_flag=True, help="Also compute SPICE, which is slow.")
rerank = click.option(
    "--rerank", is_flag=True, help="Take the beam or sample that matches the image best."
)
prompt = click.option(
    "--prompt",
    metavar="TEXT",
    help='For a language model, such as "Describe this image in detail."',
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
progress = click.option(
    "--progress/--no-progress", default=True, help="Show progress bars on standard error."
)
style = click.option(
    "--style",
    type=click.Choice(["sentence", "detailed"]),
    help="One sentence, or up to five.  [default: sentence]",
)
avoid = click.option(
    "--avoid", metavar="WORD,WORD", help="Keep these words and their plurals out of the captions."
)
