"""mtsm beside PyTorch, transformers and ONNX Runtime, on the same inputs and threads.

python benchmarks/speed.py [--photos FOLDER] [--precisions float32] [--rows beam_search]

Each side has a process of its own, and they take turns run by run. The peers need the
`reference` extra. With `--against CHECKOUT`, the peer is another version of mtsm instead.
"""

import argparse
import contextlib
import functools
import importlib
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from sides import workload

from mtsm.utils.iteration import chunked

Ask = Callable[[object], Any]

PHOTOS_A_RUN = 8
ROWS = {
    "cross_entropy": f"Cross-entropy, {workload.TRAINING_IMAGES} images",
    "beam_search": f"Beam {workload.BEAMS}, {workload.DECODING_IMAGES} images",
    "scst": f"SCST step, {workload.DECODING_IMAGES} images",
    "regions": f"Files to regions, {PHOTOS_A_RUN} photos",
    "captions": f"Files to captions, {2 * PHOTOS_A_RUN} photos; the peer runs the backbone alone",
}
FROM_FILES = {"regions", "captions"}
TRAINING = {"cross_entropy", "scst"}  # It stays in floating point.
PEERS = {
    "float32": "PyTorch, float32",
    "mixed_bfloat16": "PyTorch, bfloat16",
    "int8": "PyTorch, dynamic int8",
    "onnx_float32": "ONNX Runtime, float32",
    "onnx_int8": "ONNX Runtime, int8",
}
REST_SECONDS = 0.25  # For the other side's threads to stop spinning.


def serve(name: str, precision: str, options: argparse.Namespace) -> None:
    """Be one side. Answer a row's name with its seconds, and until then ask for each turn."""
    answers, sys.stdout = sys.stdout, sys.stderr

    def say(seconds: list[float] | None = None) -> str:
        print(json.dumps(seconds), file=answers, flush=True)
        return sys.stdin.readline()

    if hasattr(os, "sched_setaffinity"):  # TensorFlow has a second pool of threads.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])
    side = importlib.import_module(f"sides.{name}").Side(precision, options.threads)
    request = say([])
    while request:
        (row, regions), clock = json.loads(request), workload.Clock(say)
        getattr(side, row)(inputs_of(row, regions, options), clock)
        request = say(clock.seconds[workload.WARM_UP_RUNS :])


def inputs_of(row: str, regions: str, options: argparse.Namespace) -> Sequence[Any]:
    if row == "matmul":
        return range(workload.WARM_UP_RUNS + 2 * options.runs)
    if row in FROM_FILES:
        paths = sorted(options.photos.glob("*.jpg"))
        if row == "captions":
            return [(options.model, paths[: 2 * PHOTOS_A_RUN])] * (
                workload.WARM_UP_RUNS + options.runs
            )
        groups = list(chunked(paths, PHOTOS_A_RUN))[: options.runs]
        return [paths[-2:]] * workload.WARM_UP_RUNS + groups
    images = workload.TRAINING_IMAGES if row == "cross_entropy" else workload.DECODING_IMAGES
    return workload.make_batches(options.runs, images, regions)


@contextlib.contextmanager
def started(python: str, name: str, precision: str, checkout: Path | None = None) -> Iterator[Ask]:
    command = [python, __file__, *sys.argv[1:], "--serve", name, precision]
    pipe = subprocess.PIPE
    env = os.environ | ({"PYTHONPATH": str(checkout)} if checkout else {})
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=env) as process:

        def answer() -> Any:
            assert process.stdout
            return json.loads(process.stdout.readline() or sys.exit(f"The side {name!r} failed."))

        def ask(request: object) -> Any:
            time.sleep(REST_SECONDS)
            print(json.dumps(request), file=process.stdin, flush=True)
            return answer()

        answer()  # Nothing is timed while a side loads.
        yield ask


def in_turns(sides: list[Ask], row: str, regions: str = "") -> list[list[float]]:
    """Return each side's seconds. A shared machine's changes of speed then fall on both."""
    while None in (answers := [ask([row, regions]) for ask in sides]):
        pass
    return answers


def spread(seconds: list[float]) -> str:
    return f"{statistics.median(seconds):.2f} ({min(seconds):.2f} to {max(seconds):.2f})"


def peers_of(precision: str, row: str, options: argparse.Namespace) -> list[str]:
    """Return the peers' precisions for one of mtsm's."""
    if options.against or precision == "mixed_bfloat16":
        return [precision]
    onnx = ["onnx_float32", "onnx_int8"] * (row == "captions")
    if precision == "float32":
        return ["float32", *onnx]
    return ["float32", *["int8"] * (row == "beam_search"), *onnx]


def compare(precision: str, options: argparse.Namespace) -> None:
    columns = "Work", "Regions", "Peer", "mtsm, s", "Peer, s", "Times as fast"
    print(f"\n{precision}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")
    rates, products = {}, []
    peer_side = "ours" if options.against else "peer"
    with contextlib.ExitStack() as stack:
        ours = stack.enter_context(started(sys.executable, "ours", precision))

        @functools.cache
        def peer(name: str) -> Ask:
            process = started(options.peer_python, peer_side, name, options.against)
            return stack.enter_context(process)

        for row in (row for row in options.rows if precision != "int8" or row not in TRAINING):
            names = peers_of(precision, row, options)
            for regions in [""] if row in FROM_FILES else options.regions:
                own, *others = in_turns([ours, *map(peer, names)], row, regions)
                for name, theirs in zip(names, others, strict=True):
                    ratio = statistics.median(theirs) / statistics.median(own)
                    label = str(options.against or PEERS[name])
                    cells = ROWS[row], regions, label, spread(own), spread(theirs), f"{ratio:.2f}"
                    print(f"| {' | '.join(cells)} |", flush=True)
                if row == "cross_entropy" and not options.against:
                    timed = inputs_of(row, regions, options)[workload.WARM_UP_RUNS :]
                    rates[regions] = sum(map(workload.training_gflop, timed)) / sum(own)
                    products.append(in_turns([ours, peer(precision)], "matmul"))
    for (regions, rate), both in zip(rates.items(), products, strict=True):
        peaks = [2 * workload.MATRIX_SIZE**3 / statistics.median(each) / 1e9 for each in both]
        print(f"\nTraining with {regions} regions: {rate:.0f} GFLOP/s.")
        print(f"A matrix product just after it: TensorFlow {peaks[0]:.0f}, PyTorch {peaks[1]:.0f}.")
        print(f"Training reaches {rate / max(peaks):.0%} of the higher.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, help="A folder of JPEG files, for some rows.")
    parser.add_argument("--model", metavar="RUN", help="For the row `captions`.")
    parser.add_argument("--rows", nargs="+", choices=ROWS)
    for name, choices in (
        ("regions", workload.REGIONS),
        ("precisions", ["float32", "mixed_bfloat16", "int8"]),
    ):
        parser.add_argument(f"--{name}", nargs="+", choices=choices, default=list(choices))
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--peer-python", default=sys.executable, help="One that has PyTorch.")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="Of another version.")
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    given = {"regions": options.photos, "captions": options.model}
    options.rows = options.rows or [row for row in ROWS if given.get(row, True)]
    if FROM_FILES & {*options.rows} and not (options.photos and any(options.photos.glob("*.jpg"))):
        parser.error("The rows from files need --photos, a folder with .jpg files in it.")
    if "captions" in options.rows and not options.model:
        parser.error("The row `captions` needs --model.")
    if options.against and not (options.against / "mtsm" / "__init__.py").is_file():
        parser.error(f"{options.against} is not a checkout of mtsm.")
    if options.serve:
        return serve(options.serve[0], options.serve[1], options)
    for precision in options.precisions:
        compare(precision, options)
    return None


if __name__ == "__main__":
    main()
