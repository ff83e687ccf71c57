"""The `mtsm` command."""

import atexit
import gc

import click

from mtsm import __version__
from mtsm.cli import (
    apply,
    caption,
    evaluate,
    export,
    extract,
    import_features,
    inspect,
    presets,
    report,
    score,
    serve,
    train,
)
from mtsm.cli.command import HELP_OPTIONS


@click.group(context_settings=HELP_OPTIONS)
@click.version_option(__version__, prog_name="mtsm")
def main() -> None:
    """Train image captioners, caption photos, score captions and export models."""
    atexit.register(gc.freeze)  # Collecting TensorFlow's objects at the exit takes a second.
    gc.set_threshold(50_000)  # Imports make many objects, and hardly any garbage.


_MODULES = (
    train,
    extract,
    import_features,
    caption,
    apply,
    evaluate,
    score,
    report,
    export,
    serve,
    inspect,
    presets,
)
for module in _MODULES:
    main.add_command(module.command)
