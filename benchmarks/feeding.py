"""The input pipeline's rate, and training's peak memory, on generated stores. For Linux.

python benchmarks/feeding.py [--images 10000 100000] [--preset mtsm-small]

An image has 3 to 17 regions and five captions. 100,000 of them take 4 GB in the temporary folder.
"""

import argparse
import csv
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from sides import workload

import mtsm
from mtsm.settings.groups import FeatureSettings

SHARD_IMAGES = 512


def generate(folder: Path, count: int) -> None:
    """Write `store` and `captions.csv`. A box's first value is its image's place in the store."""
    store = mtsm.FeatureStore(folder / "store", FeatureSettings(imported="generated"))
    random, batch = np.random.default_rng(0), workload.make_batches(0, SHARD_IMAGES, "3-17")[0]
    with (folder / "captions.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["image", "split", "caption"])
        for first in range(0, count, SHARD_IMAGES):
            regions = {}
            for index, features, boxes, mask, ids in zip(
                range(first, count), *batch.values(), strict=False
            ):
                name, size, boxes = f"{index:06d}.jpg", mask.sum(), boxes[mask]
                boxes[0, 0] = index / count
                regions[name] = mtsm.Regions(boxes, ["thing"] * size, np.ones(size), features[mask])
                for length in (ids >= workload.FIRST_WORD).sum(-1):
                    words = (f"w{word}" for word in random.integers(workload.WORDS, size=length))
                    table.writerow([name, "train" if index % 100 else "val", " ".join(words)])
            store.add(regions)


def feed(folder: Path) -> tuple[float, float]:
    """Return an epoch's images a second, and the correlation of its order with the store's."""
    dataset = mtsm.load_dataset(folder / "captions.csv").split("train")
    vocabulary = mtsm.Vocabulary(f"w{index}" for index in range(workload.WORDS))
    batches = mtsm.make_batches(dataset, mtsm.FeatureStore(folder / "store"), vocabulary)
    started = time.perf_counter()
    places = np.concatenate([batch["boxes"].numpy()[:, 0, 0] for batch in batches])
    rate = len(places) / (time.perf_counter() - started)
    return rate, np.corrcoef(places, np.arange(len(places)))[0, 1]


def training_megabytes(folder: Path, preset: str, minutes: float) -> float:
    """Return `mtsm train`'s peak of anonymous memory, up to its first checkpoint."""
    command = [sys.executable, "-m", "mtsm", "train", "captions.csv", "--features=store"]
    command += [f"--preset={preset}", "--out=run", f"--set=train.checkpoint_minutes={minutes}"]
    peak = 0
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as process:
        while not any(folder.glob("run/checkpoints/epoch-*")):
            if process.poll() is not None:
                sys.exit(process.communicate()[1])
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max([peak, *map(int, re.findall(r"RssAnon:\s*(\d+)", status))])
            time.sleep(0.02)
        process.send_signal(signal.SIGTERM)
        process.communicate()
    return peak * 1024 / 1e6


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--preset", default="mtsm-small")
    parser.add_argument("--minutes", type=float, default=0.5, help="Of training.")
    options = parser.parse_args()
    print("| Images | Images a second | Correlation with the stored order | Training's peak, MB |")
    print("|---|---|---|---|")
    for count in options.images:
        with tempfile.TemporaryDirectory() as name:
            generate(Path(name), count)
            rate, correlation = feed(Path(name))
            peak = training_megabytes(Path(name), options.preset, options.minutes)
        print(f"| {count:,} | {rate:,.0f} | {correlation:.3f} | {peak:,.0f} |", flush=True)
