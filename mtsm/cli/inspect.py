"""`mtsm inspect`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

import mtsm
from mtsm.cli import options
from mtsm.cli.command import Command


@click.command("inspect", cls=Command)
@click.argument("source", metavar="DATASET", type=options.EXISTING)
@options.images
@options.preset
@options.changes
@options.as_json
@click.option("--records", is_flag=True, help="Print a JSON line for each image, as it was read.")
@options.progress
def command(
    source: Path,
    images: Path | None,
    preset: str | None,
    changes: dict[str, str],
    as_json: bool,
    records: bool,
    progress: bool,
) -> None:
    """Show what training will see of a data set."""
    if as_json and records:
        raise click.UsageError("Choose --json or --records, not both.")
    settings = options.settings_from(preset, changes)
    dataset = mtsm.load_dataset(source, images)
    if records:
        for one in dataset:
            click.echo(
                json.dumps({"image": one.name, "split": one.split, "captions": one.captions})
            )
            if not one.path.exists():
                click.echo(f"Warning: {one.path} does not exist.", err=True)
        return

    from mtsm.inspection import inspect_dataset

    summary = inspect_dataset(dataset, settings.text, progress=progress)
    if as_json:
        click.echo(json.dumps(summary))
    else:
        for title, text in _rows(summary):
            click.echo(f"{title:<12}{text}")
    dataset.require_images(len(summary["missing_images"]) + len(summary["unreadable_images"]))


def _rows(summary: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "format", summary["format"]
    for name, counts in summary["splits"].items():
        yield name, "{images:,} images, {captions:,} captions".format(**counts)
    if count := summary["images_in_no_split"]:
        yield "no split", f"{count:,} images, not used"
    lengths = "{mean:.1f} words on average, {longest} at most, {captions_cut:,} cut"
    yield "captions", lengths.format(**summary["caption_words"])
    if vocabulary := summary["vocabulary"]:
        words = "{words:,} words; {unknown_share:.1%} of the training text is unknown"
        yield "vocabulary", words.format(**vocabulary)
    yield "missing", f"{len(summary['missing_images']):,} images"
    yield "unreadable", f"{len(summary['unreadable_images']):,} images"
