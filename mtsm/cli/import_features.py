"""`mtsm import`."""

from pathlib import Path

import click

import mtsm
from mtsm.cli import options
from mtsm.cli.command import Command


@click.command("import", cls=Command)
@click.argument("sources", metavar="SOURCE...", type=options.EXISTING, nargs=-1, required=True)
@click.option("--out", type=options.FOLDER, metavar="STORE", required=True, help="The store.")
@click.option(
    "--boxes", type=options.EXISTING_FOLDER, help="The boxes, if they are not beside the features."
)
@click.option("--name", help="What kind of features they are.  [default: bottom-up]")
@options.progress
def command(
    sources: tuple[Path, ...], out: Path, boxes: Path | None, name: str | None, progress: bool
) -> None:
    """Import region features made elsewhere into a feature store.

    SOURCE is a folder of .npy or .npz files, a bottom-up .tsv file, or Meshed-Memory's HDF5 file.
    Run it again to go on where it stopped.
    """
    store = mtsm.import_features(sources, out, boxes=boxes, name=name, progress=progress)
    regions = sum(len(store.labels(key)) for key in store) / len(store)
    click.echo(f"{out}: {len(store):,} images, {regions:.1f} regions an image, {store.width} wide")
