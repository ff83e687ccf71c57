"""`mtsm report`."""

import logging
from pathlib import Path
from typing import Any

import click

import mtsm
from mtsm.cli import options
from mtsm.cli.command import Command
from mtsm.errors import DatasetError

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
    runs: tuple[Path, ...],
    out: Path | None,
    source: Path | None,
    split: str | None,
    features: Path | None,
    images: Path | None,
    reading: dict[str, Any],
    progress: bool,
) -> None:
    """Write one HTML file with curves, scores and a gallery. Runs are compared with the first."""
    folders = list(map(mtsm.RunFolder.find, runs))
    trained = next((run for run in folders if "data" in run.read_manifest()), None)
    dataset = None
    if source is not None:
        dataset = options.load_dataset(source, images, reading, trained and trained.path)
    elif trained is not None:
        dataset = _trained_on(trained, images, reading)
    if dataset is not None:
        dataset = dataset.split(split) if split else usual_split(dataset)
    elif split:
        raise click.UsageError("--split needs a data set. Name one with --dataset.")
    is_alone = len(runs) == 1 and not folders[0].is_packaged
    out = out or (folders[0].report if is_alone else Path("report.html"))
    mtsm.write_report(runs, out, dataset, features=features, progress=progress)
    click.echo(click.format_filename(out))


def usual_split(dataset: "mtsm.Dataset") -> "mtsm.Dataset":
    """Return `val`, or else `train`. The test split is for when the choices have been made."""
    captioned = dataset.filter(lambda example: example.captions)
    return captioned.split(next((s for s in ("val", "train") if s in captioned.splits), "test"))


def _trained_on(
    run: "mtsm.RunFolder", images: Path | None, reading: dict[str, Any]
) -> "mtsm.Dataset | None":
    source = run.read_manifest()["data"].get("dataset")
    try:
        if source is None:
            return mtsm.demo_dataset()
        return options.load_dataset(Path(source), images, reading, run.path)
    except DatasetError as error:
        logger.warning("%s The report has no scores or gallery; give --dataset for them.", error)
        return None
