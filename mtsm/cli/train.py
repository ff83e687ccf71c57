"""`mtsm train`."""

import itertools
import os
import sys
from pathlib import Path
from typing import Any, NoReturn

import click

import mtsm
from mtsm.cli import options
from mtsm.cli.command import ARGUMENTS, Command
from mtsm.cli.report import default_split
from mtsm.errors import ClusterError, MtsmError
from mtsm.utils.devices import log_devices
from mtsm.utils.files import PathLike, quoted

_RESTARTS_VARIABLE, _MAX_RESTARTS = "MTSM_RESTARTS", 5


@click.command("train", cls=Command)
@click.argument("source", metavar="[DATASET]", type=options.EXISTING, required=False)
@options.preset
@click.option(
    "--out", type=options.FOLDER, metavar="RUN", help="The run folder.  [default: under runs/]"
)
@click.option("--epochs", type=int, help="Cross-entropy epochs.  [default: the preset's]")
@click.option("--scst-epochs", type=int, help="Self-critical epochs.  [default: the preset's]")
@click.option(
    "--from",
    "from_run",
    type=options.RUN,
    metavar="RUN",
    help="Start with another run's model and settings, its epochs too. With --scst-epochs, "
    "--epochs defaults to 0.",
)
@options.features
@options.images
@options.reading
@click.option("--seed", type=int, help="For weights, dropout and the order of batches.")
@options.changes
@click.option("--resume", is_flag=True, help="Continue the run, or start it if there is none.")
@click.option("--report/--no-report", default=True, help="End by writing RUN/report.html.")
@options.progress
def command(
    source: Path | None,
    preset: str | None,
    out: Path | None,
    epochs: int | None,
    scst_epochs: int | None,
    from_run: PathLike | None,
    features: Path | None,
    images: Path | None,
    reading: dict[str, Any],
    seed: int | None,
    changes: dict[str, Any],
    resume: bool,
    report: bool,
    progress: bool,
) -> None:
    """Train a captioner from a data set's raw images.

    DATASET is a folder or a caption file. Without it, a few built-in photographs show the pipeline.
    """
    from mtsm.datasets.demo import DEMO_SETTINGS
    from mtsm.settings.presets import DEFAULT_PRESET

    flags = {"train.epochs": epochs, "scst.epochs": scst_epochs, "train.seed": seed}
    changes |= {name: value for name, value in flags.items() if value is not None}
    settings = mtsm.get_preset(preset or DEFAULT_PRESET)
    out = out or _default_folder(_default_name(source, preset, from_run), resume)

    # A run keeps its settings and data, and one that starts from it inherits them.
    is_resumed = resume and mtsm.RunFolder(out).manifest.is_file()
    base_run, stored = out if is_resumed else from_run, None
    if base_run is not None:
        run = mtsm.RunFolder.find(base_run)
        manifest = run.load_manifest()
        stored, data = manifest.settings, manifest.data
        adds_scst = str(changes.get("scst.epochs", 0)) != "0"
        is_scst_only = not stored.train.epochs if is_resumed else adds_scst
        if is_scst_only:
            changes.setdefault("train.epochs", 0)
        if source is None and data is None and base_run == from_run:
            raise click.UsageError(f"{from_run} does not name its data set. Give a DATASET.")
        if source is None and data and data.dataset:
            source = data.dataset
    if source is None:
        if images or reading:
            raise click.UsageError("--images, or an option for a caption file, needs a DATASET.")
        settings = settings.override(DEMO_SETTINGS)
    # A preset that is named again is checked against the stored settings.
    settings = (settings if preset else stored or settings).override(changes)
    if stored and (is_resumed or stored.features.imported or stored.features == settings.features):
        features = features or run.stored_features()

    if source is None:
        dataset = mtsm.demo_dataset()
    else:
        dataset = options.load_dataset(source, images, reading, base_run)
    log_devices()
    try:
        mtsm.train(
            dataset,
            out,
            settings,
            features=features,
            resume=resume,
            from_run=from_run,
            chosen=None if source is None else changes,
            progress=progress,
        )
    except KeyboardInterrupt:
        click.echo(f"\nTo continue, add --resume, with --out {quoted(out)}", err=True)
        raise
    except ClusterError as error:
        if not resume:
            raise ClusterError(f"{error}\nStart every worker again, with --resume.") from None
        _restart(error)

    from mtsm.training.distributed.strategies import worker_index_and_count

    if settings.train.distribute and worker_index_and_count()[0]:
        return  # Only the chief writes the run folder.
    if source is None:
        _print_demo_captions(out, dataset.split("train"), features)
    click.echo(_summary(mtsm.RunFolder(out)))
    if report:
        _write_report(mtsm.RunFolder(out), dataset, progress)


def _write_report(run: "mtsm.RunFolder", dataset: "mtsm.Dataset", progress: bool) -> None:
    try:
        mtsm.write_report(run.path, run.report, default_split(dataset), progress=progress)
    except (MtsmError, OSError) as error:
        click.echo(f"Warning: The run is saved, but it has no report. {error}", err=True)
    else:
        click.echo(f"The report is {click.format_filename(run.report)}", err=True)


def _restart(error: ClusterError) -> NoReturn:
    """Wait for a lost worker in a new process, since TensorFlow can join a cluster only once."""
    restarts = 0 if error.steps else int(os.environ.get(_RESTARTS_VARIABLE, 0))
    if restarts >= _MAX_RESTARTS:
        raise ClusterError(f"{error}\nGiving up, after {restarts} starts without a step.")
    os.environ[_RESTARTS_VARIABLE] = str(restarts + 1)
    click.echo(f"Warning: {error}\nStarting again from the last checkpoint.", err=True)
    arguments = click.get_current_context().meta[ARGUMENTS]
    os.execv(sys.executable, [sys.executable, "-m", "mtsm", "train", *arguments])


def _default_name(source: Path | None, preset: str | None, from_run: PathLike | None) -> str:
    from mtsm.settings.presets import DEFAULT_PRESET

    if from_run:
        folder = Path(from_run).resolve()
        is_before_scst = folder == mtsm.RunFolder(folder.parent).before_scst
        return f"{(folder.parent if is_before_scst else folder).name}-continued"
    return f"{options.short_name(source) if source else 'demo'}-{preset or DEFAULT_PRESET}"


def _default_folder(name: str, resume: bool) -> Path:
    """Return the first free `runs/NAME[-N]`, or the last used one to resume."""
    numbered = (Path("runs", f"{name}-{number}") for number in itertools.count(2))
    previous = None
    for folder in itertools.chain([Path("runs", name)], numbered):
        if not folder.exists():
            break
        previous = folder
    return previous if resume and previous else folder


def _print_demo_captions(run: Path, dataset: "mtsm.Dataset", features: Path | None) -> None:
    from mtsm.evaluation.scoring import caption_dataset
    from mtsm.runs.in_keras import load_in_keras

    captioner = load_in_keras([mtsm.RunFolder(run)], None)
    store = mtsm.FeatureStore.open(features, captioner.extractor.store_settings())
    for name, text in caption_dataset(captioner.runtime, dataset, store, progress=False).items():
        click.echo(f"{name}\t{text}")
    click.echo("The model was trained on these photographs, so this shows no quality.", err=True)


def _summary(run: "mtsm.RunFolder") -> str:
    from mtsm.runs.folder import SCST
    from mtsm.runs.selection import kept_record

    if not (best := kept_record(run)):
        return f"Saved {run.path} (the starting model, which no epoch reached on validation)"
    history = run.read_history(best["stage"])
    unit = "SCST epoch" if best["stage"] == SCST else "epoch"
    score = f", validation CIDEr {best['val_CIDEr']:.1f}" if "val_CIDEr" in best else ""
    return f"Saved {run.path} ({unit} {best['epoch']} of {len(history)}{score})"
