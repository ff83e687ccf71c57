"""`mtsm evaluate`."""

from pathlib import Path
from typing import Any

import click

import mtsm
from mtsm.cli import options
from mtsm.cli.command import Command
from mtsm.cli.score import print_scores


@click.command("evaluate", cls=Command)
@click.argument("run", type=options.EXISTING_FOLDER)
@click.argument("source", metavar="DATASET", type=options.EXISTING)
@click.option("--split", metavar="NAME", help="[default: test, or val if there is none]")
@click.option(
    "--ensemble",
    type=options.EXISTING_FOLDER,
    metavar="RUN",
    multiple=True,
    help="Another run to decode with. Repeat it for more.",
)
@options.features
@options.images
@options.reading
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The COCO results file.  [default: under RUN/results/]",
)
@options.beam_size
@options.changes
@options.as_json
@options.progress
def command(
    run: Path,
    source: Path,
    split: str | None,
    ensemble: tuple[Path, ...],
    features: Path | None,
    images: Path | None,
    reading: dict[str, Any],
    out: Path | None,
    beam_size: int | None,
    changes: dict[str, str],
    as_json: bool,
    progress: bool,
) -> None:
    """Caption one split, write its COCO results file and score it."""
    from mtsm.datasets.results import write_results
    from mtsm.datasets.splits import canonical_split

    if split is not None and canonical_split(split) is None:
        raise click.BadParameter(f"{split!r} is not train, val or test.", param_hint="--split")
    dataset = options.load_dataset(source, images, reading, run)
    dataset = dataset.split(split or ("test" if "test" in dataset.splits else "val"))
    split = dataset[0].split
    captioner = options.load_runs([run, *ensemble], changes, beam_size=beam_size)
    if captioner.extractor.settings.imported:
        features = features or options.stored_features(mtsm.RunFolder(run))
    click.echo(f"Evaluating the {split} split: {len(dataset):,} images.", err=True)
    scores = mtsm.evaluate(captioner, dataset, features, progress=progress)
    print_scores(scores, as_json)

    name = f"{options.short_name(source)}-{split}{'-ensemble' if ensemble else ''}.json"
    out = out or mtsm.RunFolder(run).results / name
    try:
        write_results(out, scores.captions)
    except OSError as error:
        raise click.ClickException(f"Cannot write {out} ({error}). Change --out.") from error
    click.echo(f"The captions are in {out}", err=True)
    if lost := len(dataset) - len(scores.captions):
        raise click.ClickException(f"{lost:,} images could not be read, and are not scored.")
