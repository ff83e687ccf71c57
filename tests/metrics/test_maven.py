import base64
import hashlib
import http.server
import os
import threading

import pytest

import mtsm
from mtsm.metrics import maven
from tests.helpers import write_files

JAR = maven.Jar("org.example", "parser", "1.0", hashlib.sha256(b"classes").hexdigest(), "models")
FILE = "org/example/parser/1.0/parser-1.0-models.jar"


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """A server that notes its requests, and a user without a cache or a proxy."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("MTSM_CACHE", str(tmp_path / "cache"))
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.seen.append((self.path, self.headers["Authorization"]))
            self.send_response(server.status if self.path.endswith(".jar") else 404)
            self.send_header("Content-Length", "7")
            self.end_headers()
            self.wfile.write(server.body)

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.status, server.body = [], 200, b"classes"
        server.url = f"http://127.0.0.1:{server.server_port}"
        with_login = server.url.replace("://", "://me:secret%40%2F@")
        monkeypatch.setenv("MTSM_MAVEN_URL", f"{with_login}/maven/")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_jar_comes_once_from_the_users_mirror(repository, tmp_path):
    assert maven.fetch([JAR])[0].read_bytes() == b"classes"
    login = "Basic " + base64.b64encode(b"me:secret@/").decode()
    assert repository.seen[0] == (f"/maven/{FILE}", login)
    repository.seen.clear()
    assert maven.fetch([JAR]) == list((tmp_path / "cache" / "jars").iterdir())
    assert not repository.seen


@pytest.mark.parametrize("direct", ["localhost", "localhost,127.0.0.1"])
def test_it_goes_through_the_users_proxy(direct, repository, monkeypatch):
    monkeypatch.setenv("http_proxy", repository.url)
    monkeypatch.setenv("no_proxy", direct)
    maven.fetch([JAR])
    # A proxy is asked for a whole URL.
    assert repository.seen[0][0].startswith("http://") == (direct == "localhost")


def test_it_names_what_to_fetch_and_takes_the_local_repositorys(repository, tmp_path):
    repository.status = 503
    with pytest.raises(mtsm.MtsmError, match=r"org.example:parser:1.0:jar:models.*mvn dependency"):
        maven.fetch([JAR])
    repository.seen.clear()
    write_files(tmp_path, {f".m2/repository/{FILE}": "changed"})
    with pytest.raises(mtsm.MtsmError, match=r"checksum.*Delete it"):
        maven.fetch([JAR])
    write_files(tmp_path, {f".m2/repository/{FILE}": "classes"})
    assert maven.fetch([JAR])[0].read_bytes() == b"classes"
    assert not repository.seen


@pytest.mark.parametrize(
    ("status", "body", "message"), [(200, b"changed", "checksum"), (401, b"refused", "cannot be")]
)
def test_a_bad_download_is_not_kept_and_shows_no_password(status, body, message, repository):
    repository.status, repository.body = status, body
    with pytest.raises(mtsm.MtsmError, match=message) as raised:
        maven.fetch([JAR])
    assert "secret" not in str(raised.value)
    assert not list(JAR.path.parent.iterdir())
