"""`mtsm caption`."""

import functools
import os
from pathlib import Path
from typing import Any

import click

import mtsm
from mtsm.cli import options
from mtsm.cli.command import Command
from mtsm.runtimes.tf_serving.protocol import API_KEY
from mtsm.settings.seams import WRITERS
from mtsm.utils.encodings import readings
from mtsm.utils.files import PathLike

_MAX_CONCEPTS_BYTES = 2_000_000


@click.command("caption", cls=Command)
@click.argument("paths", metavar="IMAGE_OR_FOLDER...", nargs=-1, required=True)
@click.option(
    "--model",
    "runs",
    type=options.RUN,
    metavar="RUN",
    multiple=True,
    help="`paper`, `pretrained`, a folder that `mtsm train` wrote, or a LiteRT folder. Repeat it "
    "for an ensemble.  [default: general]",
)
@click.option("--server", metavar="URL", help="TF Serving's REST address, instead of --model.")
@click.option("--batch-size", type=int, help="With --server: images a request.  [default: 8]")
@click.option("--timeout", type=float, help="With --server: seconds a request.  [default: 120]")
@click.option("--retries", type=int, help="With --server: more tries a request.  [default: 3]")
@options.precision(options.AUTO_FOR_GENERAL)
@options.style
@click.option("--keywords", is_flag=True, help="Also name what each image surely shows.")
@click.option(
    "--concepts",
    type=options.EXISTING_FILE,
    help="Names of your own to recognise, one on each line.",
)
@click.option(
    "--prepend", metavar="TEXT", help="Put this before each caption, unseen by the model."
)
@options.avoid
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
@options.writers(WRITERS.built_in)
@click.option(
    "--check",
    is_flag=True,
    help="Say how well each caption matches its image. --html is then a page for reviewing them.",
)
@click.option(
    "--skip-existing",
    is_flag=True,
    help="Do not caption an image again. A caption that one output has goes to the others.",
)
@click.option("--overwrite", is_flag=True, help="Replace the captions that the outputs have.")
@click.option(
    "--exclude",
    metavar="PATTERN",
    multiple=True,
    help="Leave out files and folders by a .gitignore pattern. Repeat it for more.",
)
@options.progress
def command(
    paths: tuple[str, ...],
    runs: tuple[PathLike, ...],
    server: str | None,
    precision: str | None,
    keywords: bool,
    concepts: Path | None,
    prepend: str | None,
    prefix: str | None,
    rerank: bool,
    changes: dict[str, str],
    as_json: bool,
    check: bool,
    skip_existing: bool,
    overwrite: bool,
    exclude: tuple[str, ...],
    progress: bool,
    **flags: Any,
) -> None:
    """Caption images, and the images under folders."""
    from mtsm.images.finding import Exclusion
    from mtsm.outputs.job import Job, open_writers
    from mtsm.outputs.merge import Overwrite
    from mtsm.outputs.printing import JsonLines, Lines
    from mtsm.outputs.writer import JobOptions

    outputs = {name: flags.pop(name) for name in WRITERS.built_in}
    client = {name: flags.pop(name) for name in ("batch_size", "timeout", "retries")}
    decoding = options.decode_changes(changes, **flags)
    names = concepts and _lines(concepts)
    captioner = _captioner(runs, server, precision, client)
    is_several = captioner.runtime.decoding.changed(**decoding).num_captions > 1
    with_candidates = is_several or flags["num_captions"] is not None
    shared = JobOptions(
        overwrite=Overwrite.EVERYTHING if overwrite else Overwrite.NOTHING,
        skip_existing=skip_existing,
        check=check,
        with_candidates=with_candidates,
        precision=captioner.runtime.precision,
        model=_name(runs, server),
        exclusion=Exclusion(exclude, paths),
    )
    printer = (JsonLines if as_json else Lines)(click.echo, shared)
    job = Job(paths, open_writers(outputs, shared), printer, shared)
    match = functools.partial(mtsm.match, precision=shared.precision) if rerank else None
    wording = {"keywords": keywords, "prepend": prepend, "prefix": prefix}
    job.run(captioner, progress, decoding, rerank=match, concepts=names, **wording)
    if job.failed:
        raise SystemExit(1)


def _lines(path: Path) -> list[str]:
    if path.stat().st_size > _MAX_CONCEPTS_BYTES:
        raise click.UsageError(f"{path} is over 2 MB, which is too large for a list of names.")
    if len(texts := readings(path.read_bytes())) != 1:
        raise click.UsageError(f"The encoding of {path} is not clear. Save it as UTF-8.")
    if not (text := next(iter(texts))).strip():
        raise click.UsageError(f"{path} has no names. Write one on each line.")
    if text.startswith("{\\rtf"):
        raise click.UsageError(f"{path} is rich text. Save it as plain text.")
    lines = [line.strip(" \t,;") for line in text.splitlines()]  # A sheet's empty columns.
    if several := next((line for line in lines if {*line} & {*",;\t"}), None):
        raise click.UsageError(
            f"{path} has a comma, a semicolon or a tab in {several!r:.60}. Write one name on each "
            "line, without those."
        )
    return lines


def _name(runs: tuple[PathLike, ...], server: str | None) -> str:
    """Photos get shared, so this holds no path and no address."""
    return "server" if server else "+".join(Path(x).resolve().name for x in runs) or "general"


def _captioner(
    runs: tuple[PathLike, ...], server: str | None, precision: str | None, client: dict[str, Any]
) -> "mtsm.ImageCaptioner[Any]":
    from mtsm.runs.folder import DEFAULT_MODEL
    from mtsm.runs.loading import default_precision, load_on_demand

    client = {name: value for name, value in client.items() if value is not None}
    if server is None:
        if client:
            raise click.UsageError("--batch-size, --timeout and --retries are for --server.")
        runs = runs or (DEFAULT_MODEL,)
        return load_on_demand(runs, precision or default_precision(runs))
    if runs:
        raise click.UsageError("Give either --model RUN or --server URL, not both.")
    captioner = mtsm.Client(server, api_key=os.environ.get(API_KEY), **client)
    captioner.runtime.require(precision=precision)
    return captioner
