"""`mtsm report`."""

import logging
from pathlib import Path
from typing import Any

import click

import mtsm
from mtsm.cli import options
from mtsm.cli.command import Command
from mtsm.errors import DatasetError, MtsmError
from mtsm.utils.files import PathLike

_TRAINING_IMAGES = 500
_SCORES_MARK = b'<table id="scores">'

logger = logging.getLogger(__name__)


@click.command("report", cls=Command)
@click.argument("runs", metavar="RUN...", type=options.RUN, nargs=-1, required=True)
@click.option(
    "--out",
    type=options.FILE,
    help="The HTML file.  [default: RUN/report.html, or for several runs report.html]",
)
@click.option(
    "--dataset",
    "source",
    type=options.EXISTING,
    metavar="DATASET",
    help="The images to score and to show.  [default: what the runs were trained on]",
)
@options.split("[default: val, or train if there is none]")
@options.features
@options.images
@options.reading
@options.progress
def command(
    runs: tuple[PathLike, ...],
    out: Path | None,
    source: Path | None,
    split: str | None,
    features: Path | None,
    images: Path | None,
    reading: dict[str, Any],
    progress: bool,
) -> None:
    """Write one HTML file with curves, scores and a gallery. Runs are compared with the first."""
    from mtsm.outputs.destinations import REPORT, check_page

    folders = list(map(mtsm.RunFolder.find, runs))
    trained = [run for run in folders if run.load_manifest().data]
    if split and source is None and not trained:
        raise click.UsageError("--split needs a data set. Name one with --dataset.")
    is_single_run = len(runs) == 1 and not folders[0].is_read_only
    out = out or (folders[0].report if is_single_run else Path("report.html"))
    check_page(out, REPORT)
    try:
        dataset = _dataset(source, trained, images, reading)
        dataset = dataset.split(split) if split else default_split(dataset)
        mtsm.write_report(runs, out, dataset, features=features, progress=progress)
    except MtsmError as error:
        if source or split or features or images or reading:
            raise
        if out.exists() and _SCORES_MARK in out.read_bytes():
            raise click.ClickException(
                f"{error} So {out} is left as it was. Give --dataset, or for the curves alone "
                "another --out."
            ) from None
        mtsm.write_report(runs, out)
        logger.warning("%s So the report has no scores or gallery.", error)
    click.echo(click.format_filename(out))


def default_split(dataset: "mtsm.Dataset") -> "mtsm.Dataset":
    """Return `val`, or else some of `train`. The test split is kept for the final model."""
    captioned = dataset.filter(lambda example: example.captions)
    if "val" in captioned.splits:
        return captioned.split("val")
    return captioned.split("train").take(_TRAINING_IMAGES)


def _dataset(
    source: Path | None,
    trained: list["mtsm.RunFolder"],
    images: Path | None,
    reading: dict[str, Any],
) -> "mtsm.Dataset":
    """Read the data with the options of a run trained on it, so that its `val` is held out."""
    if source is None:
        if not (data := trained[0].load_manifest().data if trained else None):
            raise DatasetError("No run names its data set, and there is no --dataset.")
        if data.dataset is None:
            return mtsm.demo_dataset()
        source = data.dataset
    runs = sorted(trained, key=lambda run: not run.was_trained_on(source))  # It may have moved.
    trained_run = runs[0].path if runs else None
    return options.load_dataset(source, images, reading, trained_run)
