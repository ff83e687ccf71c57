"""`mtsm serve`."""

import os
import re
from pathlib import Path

import click

import mtsm
from mtsm.cli import options
from mtsm.cli.command import Command
from mtsm.runtimes.tf_serving.protocol import API_KEY, DEFAULT_MODEL
from mtsm.utils.files import PathLike


@click.command("serve", cls=Command)
@click.argument("run", type=options.RUN, required=False)
@click.option(
    "--host", default="127.0.0.1", show_default=True, help=f"Any but loopback needs {API_KEY}."
)
@click.option("--port", type=click.IntRange(0, 65535), default=8501, show_default=True)
@options.precision(options.AUTO_FOR_GENERAL)
@click.option("--server", metavar="URL", help="Forward to TF Serving's REST address, without RUN.")
def command(
    run: PathLike | None, host: str, port: int, precision: str | None, server: str | None
) -> None:
    """Answer the protocols of OpenAI, Ollama and TF Serving, and show a page.

    RUN is a run or a LiteRT folder. The default is `general`.
    """
    from mtsm.runs.folder import DEFAULT_MODEL as GENERAL
    from mtsm.runs.loading import default_precision, load_runs
    from mtsm.server.app import reserve, serve

    if run and server:
        raise click.UsageError("Give either RUN or --server URL, not both.")
    key = os.environ.get(API_KEY) or None
    with reserve(host, port, key) as listener:
        if server:
            captioner: mtsm.ImageCaptioner[mtsm.Captioner] = mtsm.Client(server)
            captioner.runtime.require(precision=precision)
        else:
            runs = [run or GENERAL]
            captioner = load_runs(runs, precision or default_precision(runs))
        name = DEFAULT_MODEL if server else _name_of(run or GENERAL)
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        header = f' -H "Authorization: Bearer ${API_KEY}"' * bool(key)
        example = f"curl{header} --data-binary @photo.jpg {address}/caption"
        ready = f"Serving {name} at {address}\nOpen that in a browser, or try: {example}"
        serve(captioner, name, key, listener, lambda: click.echo(ready))


def _name_of(run: PathLike) -> str:
    """A numbered version goes by its model's folder."""
    path = Path(run).resolve()
    name = path.parent.name if path.name.isdecimal() else path.name.partition("@")[0]
    return re.sub(r"[^\w.-]+", "-", name, flags=re.ASCII).strip("-") or DEFAULT_MODEL
