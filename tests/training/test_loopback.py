import socket
import sys

import pytest

from mtsm.training.distributed.loopback import on_loopback


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux binds a socket to a device")
@pytest.mark.parametrize(("peer", "device"), [("localhost:1", b"lo"), ("other.invalid:1", b"")])
def test_a_cluster_on_one_machine_listens_on_loopback_alone(peer, device):
    with socket.socket() as server:
        server.bind(("", 0))
        port = server.getsockname()[1]
        with on_loopback([f"127.0.0.1:{port}", peer]):
            server.listen()
        assert (
            server.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16).strip(b"\0") == device
        )
        socket.create_connection(("127.0.0.1", port)).close()
