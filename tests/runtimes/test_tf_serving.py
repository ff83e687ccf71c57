import json
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import mtsm
from mtsm.cli.main import main
from mtsm.errors import ImageError, ServerError, SettingsError
from tests.exporting import double, samples
from tests.helpers import encoded

pytestmark = pytest.mark.slow  # Each needs an export.

CONFIGURATION = Path(__file__).parents[2] / "saved_models"


@pytest.fixture(autouse=True)
def without_a_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def server(loaded):
    with double.serving(loaded) as server:
        yield server


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr("urllib3.util.retry.time.sleep", taken.append)
    return taken


def test_the_command_prints_what_it_does_with_the_run(server, trained_run, tmp_path):
    files = {f"{index}.png": data for index, data in enumerate(samples.WALLS)}
    files |= {"1-cut.jpg": samples.GOOD["jpeg"][:-200], "1-empty.jpg": b"", "1-words.jpg": b"hi"}
    files |= {"scan.tif": encoded(samples.RGB, "TIFF"), "old.bmp": samples.GOOD["bmp 8-bit"]}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    arguments = ["caption", str(tmp_path / "absent.jpg"), str(tmp_path), "--json"]
    here = CliRunner().invoke(main, [*arguments, "--model", str(trained_run)])
    command = [sys.executable, "-X", "importtime", "-m", "mtsm", *arguments, "--server", server.url]
    there = subprocess.run([*command, "--batch-size", "4"], capture_output=True, text=True)
    assert max(map(len, server.requests)) <= 4
    page = tmp_path / "out" / "page.html"
    CliRunner().invoke(main, [*arguments, "--server", server.url, "--html", str(page)])
    assert page.read_text().count("data:image/jpeg") == 5

    assert (there.returncode, here.exit_code) == (1, 1)
    imported = {line.split("|")[-1].strip() for line in there.stderr.splitlines()}
    assert imported & {"requests", "tensorflow", "keras"} == {"requests"}
    ours, theirs = (
        [json.loads(line, parse_float=number) for line in done.stdout.splitlines()]
        for done, number in [(there, float), (here, lambda x: pytest.approx(float(x), abs=2e-4))]
    )
    assert ours == [row | {"words": []} if "words" in row else row for row in theirs]
    assert ["error" in row for row in ours] == [1, 0, 1, 1, 1, 0, 0, 0, 0]


def test_every_kind_of_source_is_captioned_as_it_is_here(server, captioner):
    sources = [*samples.WALLS, samples.RGBA, np.asarray(samples.RGB)]
    served = mtsm.Client(server.url, batch_size=2).caption(iter(sources))
    for ours, theirs in zip(served, captioner.caption(sources), strict=True):
        assert (ours.text, ours.regions.labels) == (theirs.text, theirs.regions.labels)
        assert ours.score == pytest.approx(theirs.score, abs=1e-4)
        np.testing.assert_allclose(ours.regions.boxes, theirs.regions.boxes, atol=1e-5)
    assert server.requests[0] == samples.WALLS[:2]  # Their own bytes.


def test_an_image_over_the_servers_limit_is_scaled_down_and_sent_again(server):
    wide = encoded(Image.new("RGB", (70_000, 2), "red"))
    assert mtsm.Client(server.url).caption(wide)[0].text
    assert len(server.requests) == 2


def test_a_bad_image_raises_or_takes_its_place(server):
    client = mtsm.Client(server.url)
    with pytest.raises(ImageError, match="is empty"):
        client.caption([samples.WALLS[0], b""])
    results = list(client.caption_each([b"", samples.WALLS[0]]))
    assert list(map(type, results)) == [ImageError, mtsm.Caption]


def test_passing_faults_are_retried_with_growing_pauses(server, pauses):
    server.faults += [(503, "busy"), "hang up", (429, "busy")]
    assert "red" in mtsm.Client(server.url).caption(samples.WALLS[0])[0].text
    assert (len(server.requests), pauses) == (4, [1, 2])


@pytest.mark.parametrize(
    ("fault", "tries", "message"),
    [
        ((503, '{"error": "The queue is full"}'), 3, "503: 'The queue is full'"),
        ("silence", 3, "no answer within 0.5 seconds, in 3 tries"),
        ("hang up", 3, "Cannot reach .* gRPC port"),
        ((400, '{"error": "not found in signature def"}'), 1, "imported features"),
        ((200, "<html>A login page</html>"), 1, "did not answer as an mtsm export"),
        ((200, '{"predictions": []}'), 1, "did not answer as an mtsm export"),
    ],
)
def test_a_lasting_fault_is_named_after_a_bounded_number_of_tries(
    server, pauses, fault, tries, message
):
    server.faults += [fault] * 5
    url = server.url.replace("//", "//user:secret@")
    with pytest.raises(ServerError, match=message) as caught:
        mtsm.Client(url, timeout=0.5 if fault == "silence" else 60, retries=2).caption(
            samples.WALLS[0]
        )
    assert len(server.requests) == tries
    assert "secret" not in str(caught.value)


def test_addresses(server):
    bare = server.url.removeprefix("http://")
    for url in bare, f"{bare}/v1/models/mtsm/versions/1/", f"{server.url}/v1/models/mtsm:predict":
        assert mtsm.Client(url).caption(samples.WALLS[0])[0].text
    with pytest.raises(ServerError, match="Check the model's name"):
        mtsm.Client(f"{server.url}/v1/models/other").caption(samples.WALLS[0])
    for url in "", "ftp://127.0.0.1", "127.0.0.1:port":
        with pytest.raises(SettingsError, match="not a server's address"):
            mtsm.Client(url)


def test_options_that_do_not_go_together_are_refused(server, trained_run):
    model, remote = ["--model", str(trained_run)], ["--server", server.url]
    for options, message in [
        ([*model, *remote], "either --model"),
        ([*remote, "--beam-size", "2"], "mtsm export"),
        ([*model, "--retries", "0"], "are for --server"),
        ([*remote, "--timeout", "0"], "above 0"),
    ]:
        result = CliRunner().invoke(main, ["caption", "photo.jpg", *options])
        assert result.exit_code == 2
        assert message in result.stderr
    assert not server.requests


@pytest.mark.skipif(
    not shutil.which("tensorflow_model_server"), reason="needs tensorflow_model_server on the PATH"
)
def test_the_real_server_with_the_shipped_configuration(exported, captioner, tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        grpc, rest = one.getsockname()[1], two.getsockname()[1]
    models = (CONFIGURATION / "models.config").read_text()
    (tmp_path / "models.config").write_text(models.replace("/models/mtsm", str(exported.parent)))
    command = [
        "tensorflow_model_server",
        f"--port={grpc}",
        f"--rest_api_port={rest}",
        f"--model_config_file={tmp_path / 'models.config'}",
        "--enable_batching=true",
        f"--batching_parameters_file={CONFIGURATION / 'batching.config'}",
        f"--monitoring_config_file={CONFIGURATION / 'monitoring.config'}",
    ]
    with subprocess.Popen(command) as process:
        try:
            time.sleep(1)
            assert process.poll() is None
            client = mtsm.Client(f"127.0.0.1:{rest}", retries=12)  # It listens once it has loaded.
            *served, bad = client.caption_each([*samples.WALLS, samples.GOOD["jpeg"][:-200]])
        finally:
            process.kill()
    assert list(map(str, served)) == list(map(str, captioner.caption(samples.WALLS)))
    assert isinstance(bad, ImageError)
