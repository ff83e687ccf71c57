"""Captions a second through `model.fit` for any preset, on generated data of COCO's shape.

python scripts/benchmark_fit.py [--preset mtsm] [--precision mixed_bfloat16]

A batch is 32 images with 3 to 17 regions and five captions each; the vocabulary has 10,000 words.
"""

import argparse
import statistics

from speed import ours, workload

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", default="mtsm")
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--steps", type=int, default=15)
    options = parser.parse_args()
    side = ours.Side(options.precision, threads=0, preset=options.preset)
    batches = workload.make_batches(options.steps, workload.TRAINING_IMAGES, "3-17")
    steps, products = workload.Clock(), workload.Clock()
    side.cross_entropy(batches, steps)
    side.matmul(range(9), products)
    captions = workload.TRAINING_IMAGES * workload.CAPTIONS
    rates = [captions / seconds for seconds in steps.seconds[workload.WARM_UP_RUNS :]]
    print(
        f"{statistics.median(rates):.0f} captions a second "
        f"(median of {len(rates)} steps, {min(rates):.0f} to {max(rates):.0f})"
    )
    peak = 2 * workload.MATRIX_SIZE**3 / statistics.median(products.seconds) / 1e9
    print(f"{peak:.0f} GFLOP/s in {side.model.compute_dtype} matrix multiplication")
