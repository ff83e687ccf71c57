"""`mtsm caption`."""

import functools
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import click

import mtsm
from mtsm.cli import options
from mtsm.cli.command import Command
from mtsm.errors import ImageError
from mtsm.utils.files import PathLike, one_line

Result: TypeAlias = "mtsm.Caption | ImageError"

_GENERAL_HINT = (
    "This is `pretrained`, which knows mostly people and dogs. `--model general` is slower, and "
    "knows far more."
)


@click.command("caption", cls=Command)
@click.argument("paths", metavar="IMAGE_OR_FOLDER...", nargs=-1, required=True)
@click.option(
    "--model",
    "runs",
    type=options.RUN,
    metavar="RUN",
    multiple=True,
    help="`general`, a folder that `mtsm train` wrote, or a LiteRT folder. Repeat it for an "
    "ensemble.  [default: pretrained]",
)
@click.option("--server", metavar="URL", help="TF Serving's REST address, instead of --model.")
@click.option("--batch-size", type=int, help="With --server: images a request.  [default: 8]")
@click.option("--timeout", type=float, help="With --server: seconds a request.  [default: 120]")
@click.option("--retries", type=int, help="With --server: more tries a request.  [default: 3]")
@options.precision
@click.option("--prefix", metavar="TEXT", help="The first words of each caption.")
@options.prompt
@options.beam_size
@click.option(
    "-n",
    "--num-captions",
    type=click.IntRange(min=1),
    help="Print this many captions for each image, best first, with their scores.",
)
@click.option("--temperature", type=float, help="Sample captions at this temperature.")
@click.option("--top-k", type=int, help="Sample each word from the K most probable.")
@click.option("--top-p", type=float, help="Nucleus sampling, with this probability mass.")
@click.option("--seed", type=int, help="Sample the same captions every time.")
@options.rerank
@options.changes
@options.as_json
@click.option("--html", type=options.FILE, help="Also write a gallery that shows the attention.")
@click.option("--csv", type=options.FILE, help="Also write a table for a spreadsheet.")
@click.option(
    "--check",
    is_flag=True,
    help="Say how well each caption matches its image. --html is then a page for reviewing them.",
)
@click.option("--sidecars", is_flag=True, help="Also write dog.txt beside dog.jpg, if it has none.")
@click.option(
    "--skip-existing",
    is_flag=True,
    help="Leave alone the images that have a sidecar, or a caption in the --csv file.",
)
@options.progress
def command(
    paths: tuple[str, ...],
    runs: tuple[PathLike, ...],
    server: str | None,
    batch_size: int | None,
    timeout: float | None,
    retries: int | None,
    precision: str | None,
    prefix: str | None,
    rerank: bool,
    changes: dict[str, str],
    as_json: bool,
    html: Path | None,
    csv: Path | None,
    check: bool,
    sidecars: bool,
    skip_existing: bool,
    progress: bool,
    **decoding: Any,
) -> None:
    """Caption images, and the images under folders."""
    from mtsm.cli.local_model import LocalModel
    from mtsm.evaluation.checking import checked
    from mtsm.report.collecting import collecting
    from mtsm.report.library import Job
    from mtsm.runs.folder import PACKAGED

    client_options: dict[str, Any] = {
        "batch_size": batch_size,
        "timeout": timeout,
        "retries": retries,
    }
    client_options = {name: value for name, value in client_options.items() if value is not None}
    caption_each: Callable[[Iterable[str]], Iterator[Result]]
    if runs and server is not None:
        raise click.UsageError("Give either --model RUN or --server URL, not both.")
    if server is not None:
        if rerank:
            raise click.UsageError("A server returns one caption, so --rerank needs --model.")
        if changes or precision or prefix or any(value is not None for value in decoding.values()):
            raise click.UsageError("A server's decoding is fixed by `mtsm export`. Export again.")
        caption_each, with_candidates = mtsm.Client(server, **client_options).caption_each, False
    else:
        if client_options:
            raise click.UsageError("--batch-size, --timeout and --retries are for --server.")
        if not runs and sys.stderr.isatty():
            click.echo(_GENERAL_HINT, err=True)
        runs, changes = runs or (PACKAGED,), options.decode_changes(changes, **decoding)
        local = LocalModel(runs, precision)
        settings = local.settings.override(changes)
        with_candidates = decoding["num_captions"] is not None or settings.decode.num_captions > 1
        if check and html and not (with_candidates or settings.decode.is_sampling):
            changes["decode.num_captions"] = str(settings.decode.beam_size)  # For the reviewer.
        for_gallery = html is not None and not check
        caption_each = functools.partial(local.caption_each, changes, prefix, for_gallery, rerank)
    if check:
        caption_each = functools.partial(checked, caption_each)

    show = functools.partial(_print, as_json=as_json, with_candidates=with_candidates)
    with collecting(html, csv, skip_existing, check, with_candidates) as collect:
        job = Job(paths, collect, write_sidecars=sidecars, skip_existing=skip_existing)
        job.run(caption_each, show, progress)
    if collect.failed:
        raise SystemExit(1)


def _print(name: str, result: Result, as_json: bool, with_candidates: bool) -> None:
    if isinstance(result, ImageError):
        click.echo(f"Error: {one_line(str(result))}", err=True)
        if as_json:
            click.echo(json.dumps({"image": name, "error": str(result)}))
    elif as_json:
        click.echo(json.dumps({"image": name} | _describe(result, with_candidates)))
    else:
        verdict = (
            [f"{result.match:.3f}", "review" if result.review else "ok"]
            if result.match is not None
            else []
        )
        for text, score in result.candidates if with_candidates else [(result.text, 0)]:
            scored = [f"{score:.3f}"] * with_candidates
            click.echo("\t".join(map(one_line, [name, text, *scored, *verdict])))
            verdict = []  # It is the first caption's.


def _describe(caption: "mtsm.Caption", with_candidates: bool) -> dict[str, Any]:
    regions = caption.regions
    rows = zip(regions.boxes.tolist(), regions.labels, regions.probabilities.tolist(), strict=True)
    candidates = [{"caption": text, "score": score} for text, score in caption.candidates]
    checked = {} if caption.match is None else {"match": caption.match, "review": caption.review}
    return {
        "caption": caption.text,
        "score": caption.score,
        "truncated": caption.truncated,
        **checked,
        "regions": [
            {"box": box, "label": label, "probability": probability}
            for box, label, probability in rows
        ],
    } | ({"candidates": candidates} if with_candidates else {})
