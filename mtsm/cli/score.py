"""`mtsm score`."""

import json
from pathlib import Path
from typing import Any

import click

import mtsm
from mtsm.cli import options
from mtsm.cli.command import Command


@click.command("score", cls=Command)
@click.argument("predictions", type=options.EXISTING_FILE)
@click.argument("references", type=options.EXISTING)
@click.option("--characters", is_flag=True, help="Compare characters, where words have no spaces.")
@options.spice
@options.reading
@options.as_json
def command(
    predictions: Path,
    references: Path,
    characters: bool,
    spice: bool,
    reading: dict[str, Any],
    as_json: bool,
) -> None:
    """Score a COCO results file against a caption file or a data set."""
    from mtsm.datasets.formats.results import by_predicted_ids, read_reference_records, read_results

    records = read_reference_records(references, **reading)
    captions = read_results(predictions, (x for one in records.values() for x in one.captions))
    records = by_predicted_ids(records, captions)
    reference_captions = {key: record.captions for key, record in records.items()}
    names = {key: record.name for key, record in records.items()}
    verbatim = {text for record in records.values() for text in record.verbatim}
    scores = mtsm.score(
        captions,
        reference_captions,
        names=names,
        characters=characters,
        spice=spice,
        verbatim=verbatim,
    )
    print_scores(scores, as_json)


def print_scores(scores: "mtsm.Scores", as_json: bool) -> None:
    """Print one JSON object, or a line for each metric."""
    if as_json:
        click.echo(json.dumps(scores.overall))
        return
    width = max(map(len, scores)) + 1
    for name, value in scores.items():
        click.echo(f"{name:<{width}}{'null' if value is None else f'{value:.1f}':>6}")
