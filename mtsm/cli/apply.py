"""`mtsm apply`."""

from pathlib import Path

import click

from mtsm.cli import options
from mtsm.cli.command import Command
from mtsm.settings.seams import WRITERS
from mtsm.utils.files import one_line

_BESIDE = {name: entry for name, entry in WRITERS.built_in.items() if not entry.takes_file}


@click.command("apply", cls=Command)
@click.argument("table", type=options.EXISTING_FILE)
@options.writers(_BESIDE)
@click.option("--overwrite", is_flag=True, help="Replace a person's text too.")
@click.option("--encoding", metavar="NAME", help="Of the table, such as cp1252 or mac-roman.")
@options.progress
def command(
    table: Path, overwrite: bool, encoding: str | None, progress: bool, **outputs: bool
) -> None:
    """Write a table's captions beside or into their photos, without a model.

    TABLE is a CSV file with the columns `image`, and `caption` or `keywords`, such as a review's.
    """
    from mtsm.outputs.applying import apply_captions
    from mtsm.outputs.job import open_writers
    from mtsm.outputs.merge import Overwrite
    from mtsm.outputs.table import read_captions
    from mtsm.outputs.writer import JobOptions

    if not any(outputs.values()):
        raise click.UsageError(f"Give {' or '.join(f'--{name}' for name in _BESIDE)}.")

    def say(error: Exception) -> None:
        click.echo(f"Error: {one_line(str(error))}", err=True)

    rows = read_captions(table, encoding)
    shared = JobOptions(Overwrite.EVERYTHING if overwrite else Overwrite.DRAFTS)
    tally = apply_captions(rows, open_writers(outputs, shared), say, progress)
    click.echo("{:,} written, {:,} kept, {:,} failed.".format(*tally), err=True)
    if tally.failed:
        raise SystemExit(1)
