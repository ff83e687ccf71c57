"""mtsm beside PyTorch and transformers, on the same inputs and threads.

python scripts/benchmark.py [--photos FOLDER] [--precisions float32] [--rows beam_search]

Each side has a process of its own, and they take turns row by row. The peer needs the
`reference` extra.
"""

import argparse
import contextlib
import importlib
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from speed import workload

ROWS = {
    "cross_entropy": f"Cross-entropy, {workload.TRAINING_IMAGES} images",
    "beam_search": f"Beam {workload.BEAMS}, {workload.DECODING_IMAGES} images",
    "scst": f"SCST step, {workload.DECODING_IMAGES} images",
    "regions": "Files to regions, an image",
}
WARM_UP_PHOTOS = 4


def serve(name: str, precision: str, options: argparse.Namespace) -> None:
    """Be one side: answer each line of standard input with a measurement."""
    answers, sys.stdout = sys.stdout, sys.stderr
    side = importlib.import_module(f"speed.{name}").Side(precision, options.threads)
    print("null", file=answers, flush=True)
    for line in sys.stdin:
        print(json.dumps(measure(side, options, *line.split())), file=answers, flush=True)


def measure(side: Any, options: argparse.Namespace, row: str, regions: str = "") -> Any:
    if row == "matmul":
        return side.matmul_gflops()
    if row == "regions":
        paths = sorted(options.photos.glob("*.jpg"))
        passes = side.regions([paths[:WARM_UP_PHOTOS], *[paths] * options.passes])[1:]
        return [seconds / len(paths) for seconds in passes]
    return getattr(side, row)(batches_for(row, regions, options.runs))[workload.WARM_UP_RUNS :]


def batches_for(row: str, regions: str, runs: int) -> list[workload.Batch]:
    images = workload.TRAINING_IMAGES if row == "cross_entropy" else workload.DECODING_IMAGES
    return workload.make_batches(runs, images, regions)


@contextlib.contextmanager
def started(python: str, name: str, precision: str) -> Iterator[Callable[[str], Any]]:
    command = [python, __file__, *sys.argv[1:], "--serve", name, precision]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:

        def answer() -> Any:
            assert process.stdout
            return json.loads(process.stdout.readline() or sys.exit(f"The side {name!r} failed."))

        def ask(request: str) -> Any:
            print(request, file=process.stdin, flush=True)
            return answer()

        answer()  # Nothing is timed while a side loads.
        yield ask


def spread(seconds: list[float]) -> str:
    return f"{statistics.median(seconds):.3f} ({min(seconds):.3f} to {max(seconds):.3f})"


def compare(precision: str, options: argparse.Namespace) -> None:
    print(f"\n{precision}\n\n| Work | Regions | mtsm, s | Peer, s | Times as fast |\n|{'---|' * 5}")
    rates = {}
    with (
        started(sys.executable, "ours", precision) as ours,
        started(options.peer_python, "peer", precision) as peer,
    ):
        for row in options.rows:
            for regions in [""] if row == "regions" else options.regions:
                own, theirs = ours(f"{row} {regions}"), peer(f"{row} {regions}")
                ratio = statistics.median(theirs) / statistics.median(own)
                cells = ROWS[row], regions, spread(own), spread(theirs), f"{ratio:.2f}"
                print(f"| {' | '.join(cells)} |", flush=True)
                if row == "cross_entropy":
                    timed = batches_for(row, regions, options.runs)[workload.WARM_UP_RUNS :]
                    rates[regions] = sum(map(workload.training_gflop, timed)) / sum(own)
        peak, peer_peak = ours("matmul"), peer("matmul")
    print(f"\nMatrix products: {peak:.0f} GFLOP/s in TensorFlow, {peer_peak:.0f} in PyTorch.")
    for regions, rate in rates.items():
        share = rate / max(peak, peer_peak)
        print(f"Training with {regions} regions: {rate:.0f} GFLOP/s, {share:.0%} of the higher.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, help="A folder of JPEG files, for the last row.")
    parser.add_argument("--rows", nargs="+", choices=ROWS)
    for name, choices in (
        ("regions", workload.REGIONS),
        ("precisions", ["float32", "mixed_bfloat16"]),
    ):
        parser.add_argument(f"--{name}", nargs="+", choices=choices, default=list(choices))
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--passes", type=int, default=3, help="Over the photos.")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--peer-python", default=sys.executable, help="One that has PyTorch.")
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.rows = options.rows or [row for row in ROWS if options.photos or row != "regions"]
    if "regions" in options.rows and not (options.photos and any(options.photos.glob("*.jpg"))):
        parser.error("The row `regions` needs --photos, a folder with .jpg files in it.")
    if options.serve:
        return serve(options.serve[0], options.serve[1], options)
    for precision in options.precisions:
        compare(precision, options)
    return None


if __name__ == "__main__":
    main()
