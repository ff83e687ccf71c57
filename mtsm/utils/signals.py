"""Ctrl-C and SIGTERM: both stop the work, but never in the middle of a state change."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def sigterm_as_ctrl_c() -> Iterator[None]:
    """Make SIGTERM raise KeyboardInterrupt, unless the program has installed a handler."""
    is_default = signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    with _handled_by(signal.default_int_handler, [signal.SIGTERM] if is_default else []):
        yield


@contextlib.contextmanager
def killable() -> Iterator[None]:
    """Let both signals end the process, in a long wait where Python's handlers would not run."""
    with _handled_by(signal.SIG_DFL, [signal.SIGINT, signal.SIGTERM]):
        yield


@contextlib.contextmanager
def uninterrupted() -> Iterator[list[int]]:
    """Defer both signals until the block has ended, and yield the list of pending ones.

    A repeat is deferred too: shells and schedulers often signal both a process and its group.
    """
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    received: list[int] = []
    numbers = [number for number, handler in handlers.items() if callable(handler)]
    with _handled_by(lambda number, frame: received.append(number), numbers):
        yield received
    if received:
        signal.raise_signal(received[0])


@contextlib.contextmanager
def _handled_by(handler: Any, numbers: list[signal.Signals]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        # Python runs handlers only in the main thread.
        for number in numbers if threading.current_thread() is threading.main_thread() else ():
            stack.callback(signal.signal, number, signal.signal(number, handler))
        yield
