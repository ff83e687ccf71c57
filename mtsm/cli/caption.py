"""`mtsm caption`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

import mtsm
from mtsm.cli import options
from mtsm.cli.command import Command
from mtsm.errors import ImageError
from mtsm.iteration import chunked

_BATCH_SIZE = 16


@click.command("caption", cls=Command)
@click.argument("paths", metavar="IMAGE_OR_FOLDER...", nargs=-1, required=True)
@click.option(
    "--model",
    "runs",
    type=options.EXISTING_FOLDER,
    metavar="RUN",
    required=True,
    multiple=True,
    help="A folder that `mtsm train` wrote. Repeat it for an ensemble.",
)
@options.beam_size
@click.option(
    "-n",
    "--num-captions",
    type=click.IntRange(min=1),
    help="Print this many captions for each image, best first, with their scores.",
)
@click.option("--temperature", type=float, help="Draw captions at random, at this temperature.")
@click.option("--top-k", type=int, help="Draw each word from the K likeliest.")
@click.option("--top-p", type=float, help="Draw each word from the likeliest share P.")
@click.option("--seed", type=int, help="Draw the same captions every time.")
@options.changes
@options.as_json
def command(
    paths: tuple[str, ...],
    runs: tuple[Path, ...],
    changes: dict[str, str],
    as_json: bool,
    **decoding: Any,
) -> None:
    """Caption images, and the images under folders."""
    captioner = options.load_runs(runs, changes, **decoding)
    several = decoding["num_captions"] is not None or captioner.model.decoding.num_captions > 1
    failed = False
    for batch in chunked(_load(paths), _BATCH_SIZE):
        readable = [image for _, image in batch if not isinstance(image, ImageError)]
        captions = iter(captioner.caption(readable))
        for name, image in batch:
            if isinstance(image, ImageError):
                failed = True
                click.echo(f"Error: {image}", err=True)
                if as_json:
                    click.echo(json.dumps({"image": name, "error": str(image)}))
            elif as_json:
                click.echo(json.dumps({"image": name} | _describe(next(captions), several)))
            elif several:
                for text, score in next(captions).candidates:
                    click.echo(f"{click.format_filename(name)}\t{text}\t{score:.3f}")
            else:
                click.echo(f"{click.format_filename(name)}\t{next(captions).text}")
    if failed:
        raise SystemExit(1)


def _load(paths: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    """Yield each image's name with its pixels, or with the reason that there are none."""
    from mtsm.images import load_image, walk_images

    for path in paths:
        names = list(map(str, walk_images(Path(path)))) if Path(path).is_dir() else [path]
        if not names:
            yield path, ImageError(f"{path} has no images in it.")
        for name in names:
            try:
                yield name, load_image(name)
            except ImageError as error:
                yield name, error


def _describe(caption: "mtsm.Caption", several: bool) -> dict[str, Any]:
    found = caption.regions
    regions = zip(found.boxes.tolist(), found.labels, found.probabilities.tolist(), strict=True)
    candidates = [{"caption": text, "score": score} for text, score in caption.candidates]
    return {
        "caption": caption.text,
        "score": caption.score,
        "regions": [
            {"box": box, "label": label, "probability": probability}
            for box, label, probability in regions
        ],
    } | ({"candidates": candidates} if several else {})
