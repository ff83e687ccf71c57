"""`mtsm presets`."""

import json

import click

import mtsm
from mtsm.cli import options
from mtsm.cli.command import Command
from mtsm.utils.iteration import chunked

_COLUMNS = 5


@click.command("presets", cls=Command)
@click.argument("names", metavar="[NAME]...", nargs=-1)
@options.as_json
def command(names: tuple[str, ...], as_json: bool) -> None:
    """Show every setting of every preset, or of those that are named."""
    presets = {name: mtsm.get_preset(name) for name in names or mtsm.PRESETS}
    if as_json:
        click.echo(json.dumps({name: preset.model_dump() for name, preset in presets.items()}))
        return
    columns = {name: preset.flatten() for name, preset in presets.items()}
    values = {
        key: [str(column[key]) for column in columns.values()] for key in mtsm.Settings().flatten()
    }
    # A repository or a revision would widen every column, so shared values are printed once.
    shared = [[key, cells[0]] for key, cells in values.items() if len(set(cells)) == 1]
    differing = [key for key, cells in values.items() if len(set(cells)) > 1]
    tables = [[["setting", "all" if len(presets) > 1 else next(iter(presets))], *shared]]
    for group in chunked(columns, _COLUMNS) if differing else ():
        rows = [[key, *(str(columns[name][key]) for name in group)] for key in differing]
        tables.append([["setting", *group], *rows])
    click.echo("\n\n".join(map(_format, tables)))


def _format(rows: list[list[str]]) -> str:
    widths = [max(map(len, cells)) + 2 for cells in zip(*rows, strict=True)]
    return "\n".join("".join(map(str.ljust, row, widths)).rstrip() for row in rows)
