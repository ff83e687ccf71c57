"""`mtsm presets`."""

import json

import click

import mtsm
from mtsm.cli import options
from mtsm.cli.command import Command


@click.command("presets", cls=Command)
@options.as_json
def command(as_json: bool) -> None:
    """Show every setting of every preset."""
    if as_json:
        click.echo(json.dumps({name: one.model_dump() for name, one in mtsm.PRESETS.items()}))
        return
    columns = [preset.flatten() for preset in mtsm.PRESETS.values()]
    rows = [["setting", *mtsm.PRESETS]]
    rows += [[name, *(str(column[name]) for column in columns)] for name in columns[0]]
    # A repository or a revision would widen every column, so one that all share is printed once.
    rows = [row[:2] if len(row[1]) > 16 and len(set(row[1:])) == 1 else row for row in rows]
    full = [row for row in rows if len(row) > 2]
    widths = [max(map(len, cells)) + 2 for cells in zip(*full, strict=True)]
    for row in rows:
        shared = " (all)" if len(row) == 2 else ""
        click.echo("".join(map(str.ljust, row, widths)).rstrip() + shared)
