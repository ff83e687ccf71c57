"""`mtsm inspect`."""

import json
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

import mtsm
from mtsm.cli import options
from mtsm.cli.command import Command
from mtsm.utils.devices import log_devices
from mtsm.utils.files import is_file, one_line

_MAX_LISTED = 5
_MAX_CAPTIONS_LISTED = 30


@click.command("inspect", cls=Command)
@click.argument("source", metavar="DATASET", type=options.EXISTING)
@options.images
@options.reading
@options.preset
@options.changes
@options.as_json
@click.option("--records", is_flag=True, help="Print a JSON line for each image, as it was read.")
@click.option("--check", is_flag=True, help="List the captions that fit their images worst.")
@options.progress
def command(
    source: Path,
    images: Path | None,
    reading: dict[str, Any],
    preset: str | None,
    changes: dict[str, str],
    as_json: bool,
    records: bool,
    check: bool,
    progress: bool,
) -> None:
    """Show what training will see of a data set."""
    if as_json and records:
        raise click.UsageError("Choose --json or --records, not both.")
    settings = options.settings_from(preset, changes)
    dataset = mtsm.load_dataset(source, images, **reading)
    matches = None
    if check:
        from mtsm.inference.matching import match_dataset

        log_devices()
        matches = match_dataset(dataset, progress)
    if records:
        from mtsm.images.loading import image_exists

        for index, example in enumerate(dataset):
            checked = {} if matches is None else {"matches": matches[index]}
            click.echo(json.dumps(_record(example) | checked))
            if not image_exists(example.path):
                click.echo(f"Warning: {example.path} does not exist.", err=True)
        return

    from mtsm.evaluation.inspection import inspect_dataset, worst_captions

    summary = inspect_dataset(dataset, settings, keep=changes, progress=progress)
    if matches is not None:
        summary["worst_captions"] = worst_captions(dataset, matches)
    if as_json:
        click.echo(json.dumps(summary))
    else:
        for title, text in _rows(summary):
            click.echo(f"{title:<12}{one_line(text)}")
    dataset.require_images(len(summary["missing_images"]) + len(summary["unreadable_images"]))


def _record(example: "mtsm.Example") -> dict[str, Any]:
    name = example.name
    if is_file(example.path) and not name.endswith(example.path.name):
        name = name[: name.rfind("/") + 1] + unicodedata.normalize("NFC", example.path.name)
    captions = [unicodedata.normalize("NFC", caption) for caption in example.captions]
    return {"image": name, "split": example.split, "captions": captions}


def _rows(summary: dict[str, Any]) -> Iterator[tuple[str, str]]:
    from mtsm.evaluation.adaptation import Adaptation

    yield "format", summary["format"]
    if columns := summary["columns"]:
        yield "columns", "; ".join(f"{role}: {title}" for role, title in columns.items())
    for name, counts in summary["splits"].items():
        yield name, "{images:,} images, {captions:,} captions".format(**counts)
    if count := summary["images_in_no_split"]:
        yield "no split", f"{count:,} images, not used"
    if count := summary["images_without_captions"]:
        yield "no caption", f"{count:,} images, not trained on"
    lengths = "{mean:.1f} {unit} on average, {longest} at most, {captions_cut:,} cut"
    yield "captions", lengths.format(**summary["caption_words"])
    if vocabulary := summary["vocabulary"]:
        words = "{words:,} {unit}; {unknown_share:.1%} of the training text is unknown"
        yield "vocabulary", words.format(**vocabulary, unit=summary["caption_words"]["unit"])
    for change in summary["adapted_settings"]:
        yield "adapted", str(Adaptation(**change))
    duplicates = [" = ".join(group) for group in summary["duplicate_images"]]
    leaked = [
        " = ".join("{image} in {split}".format(**image) for image in group)
        for group in summary["images_in_two_splits"]
    ]
    for title, names in [
        ("missing", summary["missing_images"]),
        ("unreadable", summary["unreadable_images"]),
        ("duplicated", duplicates),
        ("two splits", leaked),
    ]:
        yield title, f"{len(names):,} images"
        yield from (("", name) for name in names[:_MAX_LISTED])
        if len(names) > _MAX_LISTED:
            yield "", "… --json lists them all"
    if worst := summary.get("worst_captions", [])[:_MAX_CAPTIONS_LISTED]:
        yield "worst fits", f"{len(worst)} captions; --json lists the worst tenth"
        yield from (("", "{match:.3f}  {image}  {caption}".format(**one)) for one in worst)
