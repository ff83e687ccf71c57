"""The real command, in a process of its own, on a port of loopback that the system chooses."""

import contextlib
import dataclasses
import os
import re
import subprocess
import sys
import threading
import time
import types
from pathlib import Path

import numpy as np
import pytest
import uvicorn

import mtsm
from mtsm.errors import SettingsError
from mtsm.images.loading import load_image
from mtsm.runtimes.local import LocalRuntime
from mtsm.runtimes.runtime import Generated, Hypothesis, Runtime, Word
from mtsm.server.app import make_app, reserve
from mtsm.settings.groups import DecodeSettings
from tests.concepts.toys import recogniser_of
from tests.fake_runtime import REGIONS


@pytest.fixture(scope="package", autouse=True)
def without_proxy():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1,localhost")
        patch.delenv("MTSM_API_KEY", raising=False)
        yield


@pytest.fixture(scope="session")
def command():
    @contextlib.contextmanager
    def started(*arguments, stderr=None, **environment):
        words = [sys.executable, "-m", "mtsm", "serve", "--port", "0", *map(str, arguments)]
        options = {"env": os.environ | environment, "cwd": Path(__file__).parents[2], "text": True}
        with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=stderr, **options) as process:
            try:
                process.url = re.search(r"http://\S+", process.stdout.readline())[0]
                yield process
            finally:
                process.terminate()

    return started


class Teal:
    """An image tower that sees a mallard, and no script, in everything."""

    def extract(self, images):
        return [dataclasses.replace(REGIONS, features=np.float32([[1, 0.93]])) for _ in images]


class Widths(Runtime):
    """Says how wide an image is and what it was asked, once its gate is open."""

    options, batch_size = LocalRuntime.options, 4
    decoding = DecodeSettings(learnt_styles="sentence,detailed", hints=True)
    image_tower = Teal()

    def __init__(self):
        self.gate, self.batches = threading.Event(), []
        self.gate.set()

    def prepare(self, request):
        if request.decoding.prompt == "Refuse this.":
            raise SettingsError("It is refused.")

    def read(self, source):
        return load_image(source)

    def generate(self, images, request):
        decoding = request.decoding
        self.batches.append([image.shape[1] for image in images])
        self.gate.wait()
        asked = decoding.prompt or decoding.style
        texts = [f"<script>{width}</script> {asked}" for width in self.batches[-1]]
        words = [tuple(Word(x, 0.1 if "<" in x else 0.9) for x in text.split()) for text in texts]
        pairs = zip(texts, words, strict=True)
        return [Generated(REGIONS, [Hypothesis(text, -1.0, False, (), own)]) for text, own in pairs]


@pytest.fixture
def fake(request, monkeypatch):
    """The real app and uvicorn on a thread, with a runtime that a test controls."""
    recogniser = recogniser_of({"mallard": [1, 0], "script": [0, 1]})
    monkeypatch.setattr("mtsm.concepts.recogniser.Recogniser.shipped", lambda: recogniser)
    runtime, key = Widths(), getattr(request, "param", None)
    app = make_app(mtsm.ImageCaptioner.on(runtime), "fake", key)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    with reserve("127.0.0.1", 0, key) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        port = listener.getsockname()[1]

        def until(condition):
            deadline = time.monotonic() + 60
            while not condition():
                assert time.monotonic() < deadline
                time.sleep(0.005)

        until(lambda: server.started)
        yield types.SimpleNamespace(
            url=f"http://127.0.0.1:{port}",
            port=port,
            runtime=runtime,
            queue=app.state.service.queue,
            server=server,
            until=until,
        )
        runtime.gate.set()
        server.should_exit = True
        thread.join()
