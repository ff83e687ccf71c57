"""`hf://OWNER/NAME`, against a stand-in for the Hub on this machine."""

import hashlib
import http.server
import threading
from pathlib import Path

import huggingface_hub.constants
import pytest

import mtsm
from mtsm.runs.hub import fetch_run
from tests.helpers import call

COMMIT = "c0ffee" + "0" * 34


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        repository, _, rest = self.path.partition("/resolve/")
        revision, _, name = rest.partition("/")
        path = self.server.folder / name
        if repository != "/shop/captioner" or revision not in ("main", COMMIT):
            return self.answer(404, {"X-Error-Code": "RepoNotFound"})
        if name in self.server.failing:
            return self.answer(503, {})
        if not path.is_file():
            return self.answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})
        data = path.read_bytes()
        self.answer(200, {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(data).hexdigest()}, data)
        return None

    do_GET = do_HEAD  # noqa: N815

    def answer(self, status, headers, data=b""):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(data)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(data)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def hub(trained_run, tmp_path, monkeypatch):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.folder, server.failing = trained_run, ()
    endpoint, constants = f"http://127.0.0.1:{server.server_port}", huggingface_hub.constants
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setenv("PATH", "")
    monkeypatch.chdir(tmp_path)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()
    fetch_run.cache_clear()


def test_a_run_on_the_hub_is_evaluated_like_its_folder(trained_run, colours_folder):
    call("evaluate", "hf://shop/captioner", colours_folder)
    call("evaluate", trained_run, colours_folder, "--out", "local.json")
    (results,) = Path("results").iterdir()  # Not in the Hub's cache.
    assert results.read_text() == Path("local.json").read_text()


def test_its_address_names_the_commit_and_works_offline(trained_run, monkeypatch, caplog):
    run = mtsm.RunFolder.find(Path("hf://shop/captioner"))
    assert run.address == f"hf://shop/captioner@{COMMIT}"
    assert run.read_history() == mtsm.RunFolder(trained_run).read_history()
    fetch_run.cache_clear()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    for address in run.address, "hf://shop/captioner/":
        assert mtsm.RunFolder.find(address).path == run.path
    assert "cannot be reached" not in caplog.text


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("hf://shop/missing", "Cannot fetch the run shop/missing"),
        ("hf://captioner", "is not hf://OWNER/NAME"),
        ("hf://shop/captioner/runs/first", "is not hf://OWNER/NAME"),
    ],
)
def test_a_wrong_address_is_named(address, message):
    assert message in call("export", address, status=1).stderr


def test_a_cached_run_opens_with_no_retries_when_the_hub_is_gone(hub, monkeypatch, caplog):
    run = mtsm.RunFolder.find("hf://models/shop/captioner")
    fetch_run.cache_clear()
    hub.shutdown()
    hub.server_close()
    monkeypatch.setattr("time.sleep", lambda seconds: pytest.fail("It waits to try again."))
    assert mtsm.RunFolder.find("hf://shop/captioner").path == run.path
    assert "cannot be reached (ConnectError" in caplog.text


def test_a_failing_hub_is_reported_and_not_taken_for_a_missing_file(hub, monkeypatch, caplog):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    hub.failing = ["history.jsonl"]
    with pytest.raises(mtsm.MtsmError, match="Cannot fetch the run"):
        mtsm.RunFolder.find("hf://shop/captioner")
    hub.failing = ["run.json"]
    mtsm.RunFolder.find("hf://shop/captioner")
    assert "cannot be reached (status 503)" in caplog.text
