"""`mtsm export`."""

from pathlib import Path

import click

import mtsm
from mtsm.cli import options
from mtsm.cli.command import Command
from mtsm.serving.protocol import DEFAULT_FOLDER
from mtsm.utils.files import PathLike


@click.command("export", cls=Command)
@click.argument("run", type=options.RUN)
@click.option(
    "--out",
    type=options.FOLDER,
    default=DEFAULT_FOLDER,
    show_default=True,
    help="The model's folder. Each export is the next numbered version in it.",
)
@click.option("--float16", is_flag=True, help="Compute in float16, which is for a GPU.")
@options.beam_size
@options.prompt
@options.changes
def command(
    run: PathLike,
    out: Path,
    float16: bool,
    beam_size: int | None,
    prompt: str | None,
    changes: dict[str, str],
) -> None:
    """Write a run as a SavedModel for TF Serving: image bytes in, captions out."""
    captioner = options.load_runs([run], changes, beam_size=beam_size, prompt=prompt)
    if captioner.extractor.settings.imported:
        click.echo("The run has imported features, so it gets `from_features` alone.", err=True)
    click.echo(click.format_filename(mtsm.export(captioner, out, float16=float16)))
