"""Peak memory of `mtsm caption` on a folder, at one size and at ten times that.

python benchmarks/library.py photos/ [--images 500] [--model RUN] [--precision int8]

The folders hold links to the photos, over and over. Other options go to `mtsm caption`.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from mtsm.images.finding import walk_images


def measure(photos: list[Path], count: int, options: list[str]) -> tuple[float, float]:
    """Return the seconds and the peak megabytes of a job that writes a table."""
    with tempfile.TemporaryDirectory() as folder:
        (library := Path(folder, "library")).mkdir()
        for number, photo in zip(range(count), itertools.cycle(photos)):
            (library / f"{number:06d}{photo.suffix}").symlink_to(photo.resolve())
        command = [sys.executable, "-m", "mtsm", "caption", str(library), "--no-progress"]
        command += ["--csv", str(Path(folder, "captions.csv")), *options]
        started, process = time.perf_counter(), subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        raise SystemExit("Not every image was captioned.")
    return time.perf_counter() - started, usage.ru_maxrss / 1000


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--images", type=int, default=500)
    own, others = parser.parse_known_args()
    if not (paths := list(walk_images(own.photos))):
        parser.error(f"{own.photos} has no images.")
    measure(paths, 1, others)  # A download or a conversion would count with the first size.
    print("| Images | Seconds | Peak memory, MB |\n|---|---|---|")
    for size in own.images, 10 * own.images:
        seconds, memory = measure(paths, size, others)
        print(f"| {size:,} | {seconds:.0f} | {memory:,.0f} |", flush=True)
