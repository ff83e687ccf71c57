"""What every command does around its work: logging, and errors as messages."""

import contextlib
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import click

from mtsm.errors import MtsmError, SettingsError
from mtsm.utils.files import no_room_as_error
from mtsm.utils.signals import sigterm_as_ctrl_c

HELP_OPTIONS = {"help_option_names": ["-h", "--help"]}
ARGUMENTS = "mtsm.arguments"  # The key of the raw command-line arguments in `ctx.meta`.


class Command(click.Command):
    """Exits with 2 for a wrong setting and with 1 for failed work, without a traceback."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs["context_settings"] = HELP_OPTIONS | kwargs.get("context_settings", {})
        super().__init__(*args, **kwargs)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[ARGUMENTS] = tuple(args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        # Without it, TensorFlow takes nearly all of a GPU's memory, and a second process fails.
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
        with _logging_to_stderr(), sigterm_as_ctrl_c(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL")  # mtsm reports bad images itself.
            try:
                with no_room_as_error("the output"):
                    return super().invoke(ctx)
            except SettingsError as error:
                raise click.UsageError(str(error), ctx) from error
            except BrokenPipeError:
                raise  # As in `mtsm inspect --records | head`; click ends quietly.
            except (MtsmError, OSError) as error:
                raise click.ClickException(str(error)) from error


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)  # Above any progress bar.


@contextlib.contextmanager
def _logging_to_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("mtsm"), _Handler()
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False  # TensorFlow may give the root logger a handler of its own.
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
