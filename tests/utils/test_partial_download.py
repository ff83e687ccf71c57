"""One tower of a checkpoint, from a stand-in for the Hub on this machine."""

import http.server
import threading

import huggingface_hub.constants
import numpy as np
import pytest
import safetensors.numpy

from mtsm.errors import WeightsError
from mtsm.utils.pretrained import Pretrained

COMMIT = "c0ffee" + "0" * 34
RANDOM = np.random.default_rng(0)
# safetensors orders by type first, so the image tower lies in two pieces.
TENSORS = {
    "image.a": RANDOM.random((3, 5), "float32"),
    "image.b": RANDOM.random(7, "float32"),
    "image.c": RANDOM.random(3).astype("float16"),
    "text.table": RANDOM.random((200, 100), "float32"),
}
CHECKPOINT = safetensors.numpy.save(TENSORS)


class Hub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        data, wanted = CHECKPOINT, self.server.has_ranges and self.headers["Range"]
        if wanted:
            start, last = map(int, wanted.removeprefix("bytes=").split("-"))
            data = data[start : last + 1 - (self.server.cuts and start > 8)]
        self.send_response(206 if wanted else 200)
        for name, value in ("Content-Length", len(data)), ("X-Repo-Commit", COMMIT), ("ETag", "1"):
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.server.sent += len(data)
            self.wfile.write(data)

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.sent, server.has_ranges, server.cuts = 0, True, False
    endpoint, constants = f"http://127.0.0.1:{server.server_port}", huggingface_hub.constants
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
    changes = {"HUGGINGFACE_CO_URL_TEMPLATE": template, "ENDPOINT": endpoint}
    changes |= {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_ASSETS_CACHE": str(tmp_path / "assets")}
    for name, value in (
        changes | {"HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_TELEMETRY": True}
    ).items():
        monkeypatch.setattr(constants, name, value)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()


def assert_has_the_image_tower():
    tower = Pretrained("shop/towers", COMMIT).part("image.")
    for name in "image.a", "image.b", "image.c":
        np.testing.assert_array_equal(tower[name], TENSORS[name])


def test_only_the_towers_bytes_are_downloaded_and_only_once(hub):
    assert_has_the_image_tower()
    assert 0 < (sent := hub.sent) < 500
    assert_has_the_image_tower()
    assert hub.sent == sent


def test_a_server_without_ranges_sends_the_whole_file_which_then_serves_every_part(hub):
    hub.has_ranges = False
    assert_has_the_image_tower()
    hub.has_ranges, sent = True, hub.sent
    assert Pretrained("shop/towers", COMMIT, "text.")["text.table"].shape == (200, 100)
    assert hub.sent == sent


def test_a_download_that_is_cut_short_is_not_kept(hub):
    hub.cuts = True
    with pytest.raises(WeightsError, match="another length"):
        assert_has_the_image_tower()
    hub.cuts = False
    assert_has_the_image_tower()
