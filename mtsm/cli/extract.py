"""`mtsm extract`."""

import difflib
from pathlib import Path
from typing import Any

import click

import mtsm
from mtsm.cli import options
from mtsm.cli.command import Command
from mtsm.utils.devices import log_devices


@click.command("extract", cls=Command, context_settings={"ignore_unknown_options": True})
@click.argument("source", metavar="DATASET", type=options.EXISTING)
@click.argument("beam_options", metavar="[BEAM_OPTION]...", nargs=-1, type=click.UNPROCESSED)
@click.option("--out", type=options.FOLDER, metavar="STORE", required=True, help="The store.")
@options.preset
@options.images
@options.reading
@click.option(
    "--precision",
    type=options.PRECISION,
    help="`auto` is the fastest floating-point type here.  [default: the preset's]",
)
@options.changes
@click.option("--runner", metavar="NAME", help="Run as an Apache Beam pipeline, on this runner.")
@options.progress
def command(
    source: Path,
    beam_options: tuple[str, ...],
    out: Path,
    preset: str | None,
    images: Path | None,
    reading: dict[str, Any],
    precision: str | None,
    changes: dict[str, str],
    runner: str | None,
    progress: bool,
) -> None:
    """Write the regions of a data set's images to a feature store.

    Run it again to go on where it stopped. With --runner, Beam's own options follow the others.
    """
    _check_beam_options(beam_options, runner)
    settings = options.settings_from(preset, changes)
    dataset = mtsm.load_dataset(source, images, **reading)
    log_devices()
    extractor = mtsm.RegionExtractor(settings.features)
    if precision is not None:
        from mtsm.runtimes.precision import resolve_precision

        extractor = extractor.with_precision(resolve_precision(precision))
    beam = None if runner is None else [f"--runner={runner}", *beam_options]
    store = mtsm.extract_features(dataset, extractor, out, beam_options=beam, progress=progress)

    from mtsm.features.extraction import summarize

    click.echo(f"{out}: {summarize(dataset, store)}")


def _check_beam_options(beam_options: tuple[str, ...], runner: str | None) -> None:
    """A runner may have options that Beam does not list, so only likely mistakes are refused."""
    known_flags = [name for p in command.params for name in (*p.opts, *p.secondary_opts)]
    for name in (option.partition("=")[0] for option in beam_options if option.startswith("-")):
        if close := difflib.get_close_matches(name, known_flags, cutoff=0.8):
            raise click.NoSuchOption(name, possibilities=close)
    if beam_options and runner is None:
        raise click.UsageError(f"Unexpected {beam_options[0]!r}. Beam's options need --runner.")
