"""Speed and peak memory from files to captions, for choosing a model and a precision.

python benchmarks/models.py photos/ pretrained runs/fast litert_models/mtsm/1 [--images 48]

Each precision of a run has a process of its own, and they take turns.
"""

import argparse
import contextlib
import functools
import multiprocessing
import resource
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import mtsm
from mtsm.images.finding import walk_images


@functools.cache
def load(model: str, precision: str) -> Any:
    return mtsm.load(model, precision=precision)


def caption(model: str, precision: str, photos: list[Path]) -> tuple[float, float]:
    """Return the images a second, and the process's peak gigabytes so far."""
    captioner, started = load(model, precision), time.perf_counter()
    captioner.caption(photos)
    rate = len(photos) / (time.perf_counter() - started)
    return rate, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def measure(model: str, photos: list[Path], runs: int) -> None:
    if not mtsm.RunFolder.find(model).manifest.is_file():  # An export has one precision.
        precisions = [mtsm.load(model).runtime.fixed["precision"]]
    elif mtsm.RunFolder.find(model).read_settings().features.litert_obstacle:
        precisions = ["float32"]
    else:
        precisions = ["float32", "int8"]
        with new_process() as process:  # A first conversion takes more memory than captioning.
            process.submit(caption, model, "int8", photos[:1]).result()
    with contextlib.ExitStack() as stack:
        processes = {precision: stack.enter_context(new_process()) for precision in precisions}
        _warm_up, *turns = (
            [one.submit(caption, model, name, some).result() for name, one in processes.items()]
            for some in [photos[:2], *[photos] * runs]
        )
    for precision, own in zip(precisions, zip(*turns, strict=True), strict=True):
        rates, peaks = zip(*own, strict=True)
        speed = f"{statistics.median(rates):.2f} ({min(rates):.2f} to {max(rates):.2f})"
        print(f"| {model} | {precision} | {speed} | {max(peaks):.1f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("models", nargs="+", metavar="MODEL", help="A run or a LiteRT folder.")
    parser.add_argument("--images", type=int, default=48)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    if not (paths := list(walk_images(options.photos))[: options.images]):
        parser.error(f"{options.photos} has no images.")
    print("| Model | Precision | Images a second | Peak memory, GB |\n|---|---|---|---|")
    for model in options.models:
        measure(model, paths, options.runs)
