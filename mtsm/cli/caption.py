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
    "run",
    type=options.EXISTING_FOLDER,
    metavar="RUN",
    required=True,
    help="A folder that `mtsm train` wrote.",
)
@options.beam_size
@options.changes
@options.as_json
def command(
    paths: tuple[str, ...], run: Path, beam_size: int | None, changes: dict[str, str], as_json: bool
) -> None:
    """Caption images, and the images under folders."""
    captioner = options.load_run(run, changes, beam_size)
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
                click.echo(json.dumps({"image": name} | _describe(next(captions))))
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


def _describe(caption: "mtsm.Caption") -> dict[str, Any]:
    found = caption.regions
    regions = zip(found.boxes.tolist(), found.labels, found.probabilities.tolist(), strict=True)
    return {
        "caption": caption.text,
        "score": caption.score,
        "regions": [
            {"box": box, "label": label, "probability": probability}
            for box, label, probability in regions
        ],
    }
