"""`mtsm evaluate`."""

from pathlib import Path
from typing import Any

import click

import mtsm
from mtsm.cli import options
from mtsm.cli.command import Command
from mtsm.cli.score import print_scores
from mtsm.utils.files import PathLike


@click.command("evaluate", cls=Command)
@click.argument("run", type=options.RUN)
@click.argument("source", metavar="DATASET", type=options.EXISTING)
@options.split("[default: test, or val if there is none]")
@click.option(
    "--ensemble",
    type=options.RUN,
    metavar="RUN",
    multiple=True,
    help="Another run to decode with. Repeat it for more.",
)
@options.features
@options.images
@options.reading
@click.option(
    "--out",
    type=options.FILE,
    help="The COCO results file.  [default: under RUN/results/]",
)
@options.precision("the run's")
@options.beam_size
@click.option("--check", is_flag=True, help="Also report how well the captions match the images.")
@options.rerank
@options.spice
@options.changes
@options.as_json
@options.progress
def command(
    run: PathLike,
    source: Path,
    split: str | None,
    ensemble: tuple[PathLike, ...],
    features: Path | None,
    images: Path | None,
    reading: dict[str, Any],
    out: Path | None,
    precision: str | None,
    beam_size: int | None,
    check: bool,
    rerank: bool,
    spice: bool,
    changes: dict[str, str],
    as_json: bool,
    progress: bool,
) -> None:
    """Caption one split, write its COCO results file and score it."""
    from mtsm.outputs.destinations import check_output
    from mtsm.outputs.results import is_results_file, results_name, unused_path, write_results
    from mtsm.runs.loading import load_runs

    folder = mtsm.RunFolder.find(run)
    dataset = options.load_dataset(source, images, reading, run)
    dataset = dataset.split(split or ("test" if "test" in dataset.splits else "val"))
    split = str(dataset[0].split)
    if out is not None:
        own_files = {path.resolve() for path in dataset.files}
        check_output(out, lambda path: path.resolve() not in own_files and is_results_file(path))
    decoding = options.decode_changes(changes, beam_size=beam_size)
    captioner = load_runs([run, *ensemble], precision)
    if folder.read_settings().features.imported:
        features = features or folder.stored_features()
    click.echo(f"Evaluating the {split} split: {len(dataset):,} images.", err=True)
    match = None
    if rerank:
        from mtsm.inference.matching import stored_match

        match = stored_match(dataset, progress, captioner.runtime.precision)
    scores = mtsm.evaluate(
        captioner,
        dataset,
        features,
        progress=progress,
        check=check,
        rerank=match,
        spice=spice,
        **decoding,
    )
    print_scores(scores, as_json)

    if out is None:
        options_given = {"precision": precision} | decoding
        name = results_name(options.short_name(source), split, options_given)
        name += ("-ensemble" if ensemble else "") + ("-reranked" if rerank else "")
        out = (Path("results") if folder.is_read_only else folder.results) / f"{name}.json"
        if ensemble or folder.is_read_only:  # The name does not say which models they were.
            out = unused_path(out, scores.captions)
    try:
        write_results(out, scores.captions)
    except OSError as error:
        raise click.ClickException(f"Cannot write {out} ({error}). Change --out.") from error
    click.echo(f"The captions are in {out}", err=True)
    if unreadable := len(dataset) - len(scores.captions):
        raise click.ClickException(f"{unreadable:,} images could not be read, and are not scored.")
