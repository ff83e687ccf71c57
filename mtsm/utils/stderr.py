"""Silencing TensorFlow and LiteRT where they log past Python, and no setting stops them."""

import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path

_STDERR = 2
_lock = threading.RLock()


@contextlib.contextmanager
def stderr_silenced() -> Iterator[None]:
    """Drop what is written to standard error. Errors still arrive as exceptions."""
    with _lock, Path(os.devnull).open("wb") as nowhere:
        original = os.dup(_STDERR)
        os.dup2(nowhere.fileno(), _STDERR)
        try:
            yield
        finally:
            os.dup2(original, _STDERR)
            os.close(original)
