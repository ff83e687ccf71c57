"""Where mtsm's time goes in rows of `speed.py`, by kind of op.

python benchmarks/op_profile.py [--rows beam_search scst] [--precision float32]

One op runs at a time, on all cores, so that their times add up.
"""

import argparse
import collections
import re
import tempfile
from pathlib import Path

from sides import ours, workload

# isort: split
import tensorflow as tf
from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

KINDS = {
    "Dense products": "(_Mkl)?(Native)?_?(Fused)?MatMul",
    "Attention's products": ".*BatchMatMul.*",
    "Moving data": ".*(Transpose|Gather|Scatter|Segment|Concat|Split|Slice|Pack|Pad|Cast).*",
    "Softmax and choosing words": ".*(Softmax|TopK|ArgMax|Cumsum).*",
    "Adam, normalisation, dropout and the rest": ".*",
}


def profile(side: ours.Side, row: str, runs: int) -> collections.Counter[str]:
    """Return the seconds of each kind of op in a run."""
    images = workload.TRAINING_IMAGES if row == "cross_entropy" else workload.DECODING_IMAGES
    with tempfile.TemporaryDirectory() as folder:

        def start_when_warm() -> None:
            if len(clock.seconds) == workload.WARM_UP_RUNS:
                options = tf.profiler.experimental.ProfilerOptions(host_tracer_level=3)
                tf.profiler.experimental.start(folder, options)

        clock = workload.Clock(start_when_warm)
        getattr(side, row)(workload.make_batches(runs, images, "3-17"), clock)
        tf.profiler.experimental.stop()
        space = XSpace.FromString(next(Path(folder).rglob("*.xplane.pb")).read_bytes())
    seconds: collections.Counter[str] = collections.Counter()
    for plane in space.planes:
        for event in (event for line in plane.lines for event in line.events):
            if op := re.fullmatch(r"[^:]+:(\w+)", plane.event_metadata[event.metadata_id].name):
                kind = next(kind for kind, pattern in KINDS.items() if re.fullmatch(pattern, op[1]))
                seconds[kind] += event.duration_ps / 1e12 / runs
    return seconds


if __name__ == "__main__":
    rows = ["cross_entropy", "beam_search", "scst"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=rows, default=rows)
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--runs", type=int, default=4)
    options = parser.parse_args()
    tf.config.threading.set_inter_op_parallelism_threads(1)
    side = ours.Side(options.precision, threads=0)
    profiles = [profile(side, row, options.runs) for row in options.rows]
    print(f"| Ops | {' | '.join(options.rows)} |\n|{'---|' * (1 + len(profiles))}")
    for kind in KINDS:
        cells = (f"{one[kind]:.2f} s, {one[kind] / one.total():.0%}" for one in profiles)
        print(f"| {kind} | {' | '.join(cells)} |")
