"""Keeping a cluster on one machine off the network. TensorFlow listens on every interface."""

import contextlib
import logging
import os
import socket
import threading
from collections.abc import Iterator, Sequence

_HOSTS = ("localhost", "127.", "[::1]")

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def on_loopback(addresses: Sequence[str]) -> Iterator[None]:
    """If all are local, bind the server that starts in the block to the loopback device."""
    if not all(address.startswith(_HOSTS) for address in addresses):
        yield
        return
    ports, ended = {address.rpartition(":")[2] for address in addresses}, threading.Event()

    def watch() -> None:  # The block waits for the other workers while its server listens.
        try:
            has_ended = False
            while not _bind(ports) and not has_ended:
                has_ended = ended.wait(0.005)
        except (OSError, AttributeError) as error:  # It takes Linux 5.7.
            logger.warning("This worker's port is open to the network (%s).", error)

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()


def _bind(ports: set[str]) -> bool:
    """Bind this process's listening sockets on those ports, and say whether there were any."""
    found = False
    for name in os.listdir("/proc/self/fd"):  # noqa: PTH208
        if (listener := _listener(int(name))) is not None:
            with listener:
                if str(listener.getsockname()[1]) in ports:
                    listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
                    found = True
    return found


def _listener(descriptor: int) -> socket.socket | None:
    with contextlib.suppress(OSError):  # It has been closed since.
        if os.readlink(f"/proc/self/fd/{descriptor}").startswith("socket:"):  # noqa: PTH115
            twin = socket.socket(fileno=os.dup(descriptor))
            is_internet = twin.family in (socket.AF_INET, socket.AF_INET6)
            if is_internet and twin.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                return twin
            twin.close()
    return None
