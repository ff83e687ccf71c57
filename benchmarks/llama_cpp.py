"""`mtsm caption`, with no option, beside llama.cpp on the same base model.

python benchmarks/llama_cpp.py llama/ photos/ [--images 32] [--runs 3]

llama/ is a build of llama.cpp for this processor that encodes a photo once, without tiles. It
holds SmolVLM-256M as `text.gguf` in 8 bits, and its tower as `mmproj-*.gguf`. The peer gets the
fastest of those towers, and writes at most 12 tokens, greedily.
"""

import argparse
import base64
import contextlib
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from PIL import Image
from speed import spread

import mtsm
from mtsm.text.subwords import CAPTION_PROMPT

TOKENS, SLOTS, LARGE = 12, 4, (6000, 4000)
MTSM = sys.executable, "-m", "mtsm", "caption"


def run(*command: object, folder: Path | None = None, **variables: str) -> tuple[float, float]:
    """Return a command's seconds, and its peak gigabytes."""
    words, started = list(map(str, command)), time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        environment = os.environ | variables
        process = subprocess.Popen(words, cwd=folder, env=environment, stdout=log, stderr=log)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            log.seek(0)
            sys.exit(f"{words} failed:\n{log.read()[-2000:]}")
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9


def peer_command(build: Path, program: str, tower: Path) -> list[object]:
    model = "-m", build / "text.gguf", "--mmproj", tower, "--threads", os.cpu_count()
    return [build / "bin" / program, *model, "--temp", 0, "-n", TOKENS, "--no-warmup"]


def peer_once(build: Path, tower: Path, photo: Path) -> tuple[float, float]:
    command = peer_command(build, "llama-mtmd-cli", tower)
    return run(*command, "--image", photo, "-p", CAPTION_PROMPT)


@contextlib.contextmanager
def peer_server(build: Path, tower: Path) -> Iterator[Callable[[Sequence[Path]], object]]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"http://127.0.0.1:{(port := free.getsockname()[1])}"
    command = [*peer_command(build, "llama-server", tower), "--port", port, "--parallel", SLOTS]

    def caption(photo: Path) -> None:
        url = f"data:image/jpeg;base64,{base64.b64encode(photo.read_bytes()).decode()}"
        content = [
            {"type": "image_url", "image_url": {"url": url}},
            {"type": "text", "text": CAPTION_PROMPT},
        ]
        body = json.dumps({"messages": [{"role": "user", "content": content}]}).encode()
        urllib.request.urlopen(f"{address}/v1/chat/completions", body).read()

    process = subprocess.Popen(list(map(str, command)), stderr=subprocess.DEVNULL)
    with process, ThreadPoolExecutor(SLOTS) as pool:
        try:
            while process.poll() is None and not is_ready(address):
                time.sleep(0.1)
            yield lambda photos: list(pool.map(caption, photos))
        finally:
            process.terminate()


def is_ready(address: str) -> bool:
    with contextlib.suppress(OSError):
        return bool(urllib.request.urlopen(f"{address}/health").read())
    return False


def seconds_a_photo(work: Callable[[Sequence[Path]], object], photos: Sequence[Path]) -> float:
    started = time.perf_counter()
    work(photos)
    return (time.perf_counter() - started) / len(photos)


def peer_seconds(build: Path, tower: Path, photos: Sequence[Path]) -> float:
    with peer_server(build, tower) as caption:
        caption(photos[:2])
        return seconds_a_photo(caption, photos[2:])


def enlarged(photos: Sequence[Path], folder: Path) -> list[Path]:
    for photo in photos:
        Image.open(photo).convert("RGB").resize(LARGE).save(folder / photo.name, quality=92)
    return [folder / photo.name for photo in photos]


def row(name: str, ours: Sequence[float], theirs: Sequence[float]) -> None:
    ratio = statistics.median(theirs) / statistics.median(ours)
    print(f"| {name} | {spread(list(ours))} | {spread(list(theirs))} | {ratio:.2f} |", flush=True)


def main(build: Path, photos: Path, images: int, runs: int) -> None:
    every = sorted(photos.glob("*.jpg"))
    paths = every[:: len(every) // (images * runs)]
    tower = min(build.glob("mmproj-*.gguf"), key=lambda one: peer_seconds(build, one, paths[:6]))
    print(f"| | mtsm | llama.cpp with {tower.name} | Its figure over mtsm's |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        first = [run(*MTSM, paths[n], MTSM_CACHE=f"{scratch}/{n}") for n in range(runs)]
        # The first pair may have to read from the disk.
        pairs = [(run(*MTSM, x), peer_once(build, tower, x)) for x in paths[: 3 * runs + 1]][1:]
        cold, peer = zip(*pairs, strict=True)
        for name, own in ("The first photo ever", first), ("One photo, cold", cold):
            for index, unit in enumerate(["seconds", "peak GB"]):
                row(f"{name}, {unit}", *([x[index] for x in side] for side in (own, peer)))

        groups = [paths[start::runs][:images] for start in range(runs)]
        whole = [run(*MTSM, *group) for group in groups]
        large = enlarged(groups[0], Path(scratch))
        ours = mtsm.load(precision="auto").caption
        with peer_server(build, tower) as theirs:
            for work in ours, theirs:
                work(paths[-2 * SLOTS :])
            turns = [
                [seconds_a_photo(*x) for x in ((ours, group), (theirs, group), (ours, large))]
                for group in groups
            ]
    warm, served, of_large = zip(*turns, strict=True)
    row("Warm, seconds a photo", warm, served)
    row(f"A command of {images} photos, seconds each", [x / images for x, _ in whole], served)
    print(f"\nThat command peaks at {max(x for _, x in whole):.2f} GB.")
    print(f"JPEGs of 24 megapixels take {spread(list(of_large))} seconds each.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--images", type=int, default=32)
    parser.add_argument("--runs", type=int, default=3)
    main(**vars(parser.parse_args()))
