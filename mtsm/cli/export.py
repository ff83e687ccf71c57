"""`mtsm export`."""

from pathlib import Path
from typing import Any

import click

import mtsm
from mtsm.cli import options
from mtsm.cli.command import Command
from mtsm.runtimes.tf_serving.protocol import DEFAULT_FOLDERS, SAVED_MODEL
from mtsm.utils.files import PathLike


@click.command("export", cls=Command)
@click.argument("run", type=options.RUN)
@click.option(
    "--out",
    type=options.FOLDER,
    help="The model's folder. Each export is the next numbered version in it.  "
    f"[default: {', or '.join(DEFAULT_FOLDERS.values())}]",
)
@click.option(
    "--format",
    type=click.Choice(list(DEFAULT_FOLDERS)),
    default=SAVED_MODEL,
    show_default=True,
    help="For TF Serving, or for a laptop, a phone or a small board.",
)
@click.option(
    "--precision",
    type=click.Choice(["float32", "int8"]),
    default="float32",
    show_default=True,
    help="int8 is for --format litert.",
)
@click.option("--float16", is_flag=True, help="Compute in float16, which is for a GPU.")
@options.beam_size
@options.style
@options.avoid
@options.prompt
@options.changes
def command(
    run: PathLike,
    out: Path | None,
    format: str,
    precision: str,
    float16: bool,
    changes: dict[str, str],
    **flags: Any,
) -> None:
    """Write a run as a SavedModel for TF Serving, or as a LiteRT folder."""
    from mtsm.runs.in_keras import load_in_keras

    decoding = options.decode_changes(changes, **flags)
    captioner = load_in_keras([mtsm.RunFolder.find(run)], "float32")
    if captioner.extractor.settings.imported and format == SAVED_MODEL:
        click.echo("The run has imported features, so it gets `from_features` alone.", err=True)
    folder = mtsm.export(
        captioner, out, format=format, precision=precision, float16=float16, **decoding
    )
    click.echo(click.format_filename(folder))
