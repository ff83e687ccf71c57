"""`mtsm extract`."""

from pathlib import Path
from typing import Any

import click

import mtsm
from mtsm.cli import options
from mtsm.cli.command import Command


@click.command("extract", cls=Command)
@click.argument("source", metavar="DATASET", type=options.EXISTING)
@click.option("--out", type=options.FOLDER, metavar="STORE", required=True, help="The store.")
@options.preset
@options.images
@options.reading
@options.changes
@options.progress
def command(
    source: Path,
    out: Path,
    preset: str | None,
    images: Path | None,
    reading: dict[str, Any],
    changes: dict[str, str],
    progress: bool,
) -> None:
    """Write the regions of a data set's images to a feature store.

    Run it again to go on where it stopped.
    """
    settings = options.settings_from(preset, changes)
    dataset = mtsm.load_dataset(source, images, **reading)
    extractor = mtsm.RegionExtractor(settings.features)
    store = mtsm.extract_features(dataset, extractor, out, progress=progress)

    from mtsm.features.extraction import summarize

    click.echo(f"{out}: {summarize(dataset, store)}")
