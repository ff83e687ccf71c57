"""`mtsm train`."""

import itertools
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import mtsm
from mtsm.cli import options
from mtsm.cli.command import Command

if TYPE_CHECKING:
    from mtsm.runs import Record


@click.command("train", cls=Command)
@click.argument("source", metavar="[DATASET]", type=options.EXISTING, required=False)
@options.preset
@click.option(
    "--out", type=options.FOLDER, metavar="RUN", help="The run folder.  [default: under runs/]"
)
@click.option("--epochs", type=int, help="Cross-entropy epochs.  [default: the preset's]")
@options.features
@options.images
@click.option("--seed", type=int, help="For weights, dropout and the order of batches.")
@options.changes
@click.option("--resume", is_flag=True, help="Go on with the run, or start it if there is none.")
@options.progress
def command(
    source: Path | None,
    preset: str | None,
    out: Path | None,
    epochs: int | None,
    features: Path | None,
    images: Path | None,
    seed: int | None,
    changes: dict[str, Any],
    resume: bool,
    progress: bool,
) -> None:
    """Train a captioner from a data set's raw images.

    DATASET is a folder or a caption file. Without it, a few built-in photographs show the pipeline.
    """
    from mtsm.datasets.demo import DEMO_SETTINGS
    from mtsm.presets import DEFAULT_PRESET

    flags = {"train.epochs": epochs, "train.seed": seed}
    changes |= {name: value for name, value in flags.items() if value is not None}
    settings = mtsm.get_preset(preset or DEFAULT_PRESET)
    out = out or _default_folder(source, preset or DEFAULT_PRESET, resume)

    stored = None
    if resume and (run := mtsm.RunFolder(out)).manifest.is_file():
        stored = run.read_settings()
        data = run.read_manifest().get("data", {})
        if source is None:
            source, images = data.get("dataset"), images or data.get("images")
        if features is None and Path(data.get("features", "")).joinpath("store.json").is_file():
            features = data.get("features")
    if source is None:
        if images:
            raise click.UsageError("--images needs a DATASET that has their captions.")
        settings = settings.override(DEMO_SETTINGS)
    # A resumed run keeps its settings. A preset named again is checked against them.
    settings = (settings if preset else stored or settings).override(changes)

    dataset = mtsm.demo_dataset() if source is None else mtsm.load_dataset(source, images)
    try:
        history = mtsm.train(
            dataset, out, settings, features=features, resume=resume, progress=progress
        )
    except KeyboardInterrupt:
        click.echo(f"\nTo go on, add --resume, with --out {out}", err=True)
        raise
    if source is None:
        _print_demo_captions(out, dataset.split("train"), features)
    click.echo(_summary(out, history))


def _default_folder(source: Path | None, preset: str, resume: bool) -> Path:
    """Return the first free `runs/DATASET-PRESET[-N]`, or the last used one to resume."""
    name = options.short_name(source) if source else "demo"
    numbered = (Path("runs", f"{name}-{preset}-{number}") for number in itertools.count(2))
    previous = None
    for folder in itertools.chain([Path("runs", f"{name}-{preset}")], numbered):
        if not folder.exists():
            break
        previous = folder
    return previous if resume and previous else folder


def _print_demo_captions(run: Path, dataset: "mtsm.Dataset", features: Path | None) -> None:
    from mtsm.evaluation import caption_dataset

    captioner = mtsm.load(run)
    store = mtsm.FeatureStore.open(features, captioner.extractor.settings)
    for name, text in caption_dataset(captioner.model, dataset, store, progress=False).items():
        click.echo(f"{name}\t{text}")
    click.echo("The model was trained on these photographs, so this shows no quality.", err=True)


def _summary(run: Path, history: list["Record"]) -> str:
    from mtsm.training.run_keeper import best_epoch

    best = best_epoch(history)
    score = f", validation CIDEr {best['val_CIDEr']:.1f}" if "val_CIDEr" in best else ""
    return f"Saved {run} (epoch {best['epoch']} of {len(history)}{score})"
