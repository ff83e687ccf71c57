"""Each command and the main Python calls, on a small data set and on one ten times as large.

python benchmarks/commands.py flickr8k/ [--images 20]

Each is a process of its own, so its time includes the imports. Each size has its own feature cache.
"""

import argparse
import csv
import shlex
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from llama_cpp import run

import mtsm
from mtsm.utils.cache import cache_folder

COMMANDS = (
    "presets",
    "inspect data.csv",
    "caption photos --keywords --csv captions.csv",
    "apply captions.csv --xmp",
    "caption photos --html page.html --check",
    "import arrays --out imported",
    "extract data.csv --preset mtsm-fast --out store",
    "train data.csv --preset mtsm-fast --out run --set train.epochs=2 --set train.min_steps=0",
    "evaluate run data.csv --split train --out results.json",
    "score results.json data.csv",
    "report run --out report.html",
    "export run",
)
CALLS = (
    "mtsm.load('run').caption(photos)",
    "mtsm.load('run').fit(mtsm.load_dataset('data.csv'))",
    "mtsm.match(photos, 'A dog', precision='int8')",
)
OPENING = "import glob, mtsm; photos = glob.glob('photos/*.jpg'); "


def write_data(examples: Sequence[mtsm.Example], folder: Path) -> None:
    for name in "photos", "arrays":
        (folder / name).mkdir()
    with (folder / "data.csv").open("w", newline="") as file:
        (table := csv.writer(file)).writerow(["image", "caption"])
        for one in examples:
            shutil.copyfile(one.path, folder / "photos" / one.path.name)
            table.writerows([f"photos/{one.path.name}", text] for text in one.captions)
            np.save(folder / "arrays" / f"{one.path.stem}.npy", np.ones((36, 2048), "float32"))


def measure(examples: Sequence[mtsm.Example]) -> list[tuple[float, float]]:
    commands = [["-m", "mtsm", *shlex.split(x)] for x in COMMANDS]
    with tempfile.TemporaryDirectory() as scratch:
        write_data(examples, folder := Path(scratch))
        (cache := folder / "cache").mkdir()
        (cache / "int8").symlink_to(cache_folder() / "int8")
        return [
            run(sys.executable, *arguments, folder=folder, MTSM_CACHE=str(cache))
            for arguments in (*commands, *(["-c", OPENING + x] for x in CALLS))
        ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--images", type=int, default=20)
    options = parser.parse_args()
    every, sizes = (
        mtsm.load_dataset(options.dataset).examples,
        (options.images, 10 * options.images),
    )
    # A first run, and not in this process, whose peak memory its children would report as theirs.
    first = f"import mtsm; mtsm.load(precision='int8').caption({str(every[0].path)!r}, "
    run(sys.executable, "-c", f"{first}check=True, attention=True)")
    print("| | {} images, seconds | GB | {} images, seconds | GB |".format(*sizes))
    print("|---|---|---|---|---|")
    columns = [measure(every[:: len(every) // size][:size]) for size in sizes]
    for name, *own in zip((*(f"mtsm {x}" for x in COMMANDS), *CALLS), *columns, strict=True):
        print(f"| `{name}` | {' | '.join(f'{x:.1f}' for pair in own for x in pair)} |")
