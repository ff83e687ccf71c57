"""How fast descriptions are embedded, and how long a second job over finished photos takes.

python benchmarks/metadata.py photos/ [--embedded 300] [--finished 5000]
"""

import argparse
import itertools
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from mtsm.images.finding import walk_images


def seconds_of(*arguments: object) -> float:
    command, started = [sys.executable, "-m", "mtsm", *map(str, arguments)], time.perf_counter()
    subprocess.run([*command, "--no-progress"], check=True)
    return time.perf_counter() - started


def measure(photos: list[Path], folder: Path, embedded: int, finished: int) -> None:
    names = [f"{number}{x.suffix}" for number, x in zip(range(embedded), itertools.cycle(photos))]
    for name, photo in zip(names, itertools.cycle(photos)):
        shutil.copyfile(photo, folder / name)
    rows = "".join(f'{name},A photo of {name}.,"one, two"\n' for name in names)
    (table := folder / "table.csv").write_text(f"image,caption,keywords\n{rows}")
    rate = embedded / seconds_of("apply", table, "--embed", "--overwrite")
    print(f"apply --embed: {rate:.1f} photos a second")

    table.write_text(f"image,caption\n{names[0]},A photo.\n")
    seconds_of("apply", table, "--xmp", "--overwrite")
    (library := folder / "library").mkdir()
    for number, photo in zip(range(finished), itertools.cycle(photos)):
        (link := library / f"{number}{photo.suffix}").symlink_to(photo.resolve())
        shutil.copyfile(folder / f"{names[0]}.xmp", f"{link}.xmp")
    seconds = seconds_of("caption", library, "--xmp", "--skip-existing")
    print(f"caption --xmp --skip-existing over {finished:,} finished photos: {seconds:.0f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--embedded", type=int, default=300)
    parser.add_argument("--finished", type=int, default=5000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measure(
            list(walk_images(options.photos)), Path(scratch), options.embedded, options.finished
        )
