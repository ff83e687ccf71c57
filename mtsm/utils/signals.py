"""Ctrl-C, SIGTERM and SIGHUP: each stops the work, but never in the middle of a state change."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any

_TERMINATING = [signal.SIGTERM, *([signal.SIGHUP] if hasattr(signal, "SIGHUP") else [])]


@contextlib.contextmanager
def sigterm_as_ctrl_c() -> Iterator[None]:
    """Make SIGTERM and SIGHUP raise KeyboardInterrupt, unless they are handled or ignored."""

    def stop(number: int, frame: Any) -> None:
        _leave_closed_terminal()
        raise KeyboardInterrupt

    with _handled_by(stop, [n for n in _TERMINATING if signal.getsignal(n) == signal.SIG_DFL]):
        yield


@contextlib.contextmanager
def killable() -> Iterator[None]:
    """Let the signals end the process, in a long wait where Python's handlers would not run."""
    with _handled_by(signal.SIG_DFL, _handled()):
        yield


@contextlib.contextmanager
def uninterrupted() -> Iterator[list[int]]:
    """Defer the signals until the block has ended, and yield the list of pending ones.

    A repeat is deferred too: shells and schedulers often signal both a process and its group.
    """
    received: list[int] = []

    def defer(number: int, frame: Any) -> None:
        _leave_closed_terminal()
        received.append(number)

    with _handled_by(defer, _handled()):
        yield received
    if received:
        signal.raise_signal(received[0])


def _handled() -> list[signal.Signals]:
    return [n for n in (signal.SIGINT, *_TERMINATING) if callable(signal.getsignal(n))]


def _leave_closed_terminal() -> None:
    """Discard output that can no longer be written, or a message would fail before the save."""
    for descriptor in 1, 2:
        try:
            os.write(descriptor, b"")
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


@contextlib.contextmanager
def _handled_by(handler: Any, numbers: list[signal.Signals]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        # Python runs handlers only in the main thread.
        for number in numbers if threading.current_thread() is threading.main_thread() else ():
            stack.callback(signal.signal, number, signal.signal(number, handler))
        yield
