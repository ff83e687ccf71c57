"""`mtsm serve` beside `mtsm caption`, and under more load than it can serve.

python benchmarks/server.py photos/ [--model RUN] [--precision int8] [--overload 300]
"""

import argparse
import base64
import collections
import contextlib
import itertools
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import requests

import mtsm
from mtsm.images.finding import walk_images

CLIENTS, SINGLE_REQUESTS, OVERLOAD = 8, 10, 10


@contextlib.contextmanager
def server(model: str, precision: str) -> Iterator[str]:
    command = [sys.executable, "-m", "mtsm", "serve", model, "--port=0", "--precision", precision]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()


def ask(url: str, photo: Path) -> str | int:
    """Return the caption, or else the status."""
    body = {"instances": [{"b64": base64.b64encode(photo.read_bytes()).decode()}]}
    reply = requests.post(f"{url}/v1/models/mtsm:predict", json=body, timeout=600)
    return reply.json()["predictions"][0]["caption"] if reply.ok else reply.status_code


def megabytes(url: str) -> float:
    text = requests.get(f"{url}/metrics", timeout=60).text
    return float(re.findall(r"\nprocess_resident_memory_bytes (\S+)", text)[0]) / 1e6


def overload(url: str, captions: dict[Path, str], rate: float, seconds: float) -> None:
    outcomes, memory = collections.Counter[object](), list[int]()

    def one(photo: Path) -> None:
        answer = ask(url, photo)
        outcomes["right" if answer == captions[photo] else answer] += 1

    with ThreadPoolExecutor(128) as pool:
        started, futures = time.monotonic(), []
        for number, photo in zip(range(int(rate * seconds)), itertools.cycle(captions)):
            time.sleep(max(started + number / rate - time.monotonic(), 0))
            futures.append(pool.submit(one, photo))
            if time.monotonic() > started + (len(memory) + 1) * seconds / 6:
                memory.append(round(megabytes(url)))
    outcomes.update(repr(x.exception()) for x in futures if x.exception())
    print(f"{rate:.1f} requests a second for {seconds:.0f} s: {dict(outcomes)}. MB: {memory}")


def measure(photos: list[Path], options: argparse.Namespace) -> None:
    captioner = mtsm.load(options.model, precision=options.precision)
    captioner.caption(photos[0])
    with server(options.model, options.precision) as url, ThreadPoolExecutor(CLIENTS) as pool:
        started = time.perf_counter()
        captions = dict(zip(photos, map(str, captioner.caption(photos)), strict=True))
        local = len(photos) / (time.perf_counter() - started)
        started = time.perf_counter()
        list(pool.map(ask, itertools.repeat(url), photos))
        served = len(photos) / (time.perf_counter() - started)
        print(f"Photos a second: {local:.2f} in a job, {served:.2f} served, {served / local:.2f}")

        extra = []
        for photo in photos[:SINGLE_REQUESTS]:
            started = time.perf_counter()
            captioner.caption(photo)
            between = time.perf_counter()
            ask(url, photo)
            extra.append(1000 * (time.perf_counter() - between - (between - started)))
        print(f"One request takes {statistics.median(extra):.0f} ms more than the model.")
        if options.overload:
            overload(url, captions, OVERLOAD * served, options.overload)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--model", default="general")
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--images", type=int, default=48)
    parser.add_argument("--overload", type=float, default=300, metavar="SECONDS")
    arguments = parser.parse_args()
    measure(list(walk_images(arguments.photos))[: arguments.images], arguments)
