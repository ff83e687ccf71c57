"""`mtsm serve` beside `mtsm caption`, and under more load than it can serve.

python benchmarks/server.py photos/ [--model RUN] [--precision int8] [--overload 300]

The peaks of memory are read from /proc, so they need Linux.
"""

import argparse
import base64
import collections
import contextlib
import io
import itertools
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import requests
from PIL import Image

import mtsm
from mtsm.images.finding import walk_images

CLIENTS, SINGLE_REQUESTS, OVERLOAD = 8, 10, 10


@contextlib.contextmanager
def server(model: str, precision: str) -> Iterator[tuple[str, int]]:
    command = [sys.executable, "-m", "mtsm", "serve", model, "--port=0", "--precision", precision]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield process.stdout.readline().split()[-1], process.pid
        finally:
            process.terminate()


def ask(url: str, photo: Path | bytes) -> str | int:
    """Return the caption, or else the status."""
    data = photo if isinstance(photo, bytes) else photo.read_bytes()
    body = {"instances": [{"b64": base64.b64encode(data).decode()}]}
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


def blank(megapixels: float, kind: str, mode: str = "RGB", **options: object) -> bytes:
    side, file = int(1000 * megapixels**0.5), io.BytesIO()
    Image.new(mode, (side, side)).save(file, kind, **options)
    return file.getvalue()


def peaks(url: str, pid: int, photos: list[Path]) -> None:
    """Send each load at once, and print how far the memory rises above its warm size."""
    padded = [photos[0].read_bytes().ljust(45_000_000 * 3 // 4, b"\1")] * 24
    webp = [blank(50.9, "WEBP", lossless=True, method=0)] * 4
    largest = [blank(79, "PNG", "RGBA"), blank(79, "JPEG", "CMYK", progressive=True)]
    loads: dict[str, Sequence[Path | bytes]] = {
        "Four WebP files of 79 megapixels": [blank(79, "WEBP", lossless=True, method=0)] * 4,
        "Four of 51": webp,
        "24 bodies of 45 MB": padded,
        "200 photos": list(itertools.islice(itertools.cycle(photos), 200)),
        "The largest pictures and bodies together": [*webp, *largest, *padded],
    }
    warm = megabytes(url)
    for name, load in loads.items():
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # This resets the peak.
        with ThreadPoolExecutor(len(load)) as pool:
            answers = list(pool.map(ask, itertools.repeat(url), load))
        peak = int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])
        captioned = sum(isinstance(answer, str) and answer != "" for answer in answers)
        print(f"{name}: {peak * 1024 / 1e6 - warm:.0f} MB above {warm:.0f}, {captioned} captioned.")


def measure(photos: list[Path], options: argparse.Namespace) -> None:
    captioner = mtsm.load(options.model, precision=options.precision)
    captioner.caption(photos[0])
    with (
        server(options.model, options.precision) as (url, pid),
        ThreadPoolExecutor(CLIENTS) as pool,
    ):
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
        peaks(url, pid, photos)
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
