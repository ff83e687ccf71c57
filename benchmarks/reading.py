"""Time and memory to read a generated Karpathy file of COCO's size, and a tenth of it.

python benchmarks/reading.py [--images 123287]

Each size is read in a fresh process, with an empty file for every image.
"""

import argparse
import concurrent.futures
import json
import multiprocessing
import random
import re
import tempfile
import time
from pathlib import Path

import mtsm


def write_dataset(folder: Path, count: int) -> Path:
    draw, words = random.Random(0), [f"w{index}" for index in range(10_000)]
    images = []
    for index in range(count):
        inner = "val2014" if index % 3 == 0 else "train2014"
        name, ids = f"COCO_{inner}_{index:012d}.jpg", list(range(5 * index, 5 * index + 5))
        (folder / inner).mkdir(exist_ok=True)
        (folder / inner / name).touch()
        sentences = [
            {"tokens": tokens, "raw": " ".join(tokens) + ".", "imgid": index, "sentid": number}
            for number in ids
            for tokens in [draw.choices(words, k=draw.randint(8, 13))]
        ]
        split = draw.choices(["train", "restval", "val", "test"], [67, 25, 4, 4])[0]
        place = {"filepath": inner, "filename": name, "split": split}
        images.append(
            place | {"sentids": ids, "imgid": index, "sentences": sentences, "cocoid": index}
        )
    path = folder / "dataset_coco.json"
    path.write_text(json.dumps({"images": images, "dataset": "coco"}))
    return path


def peak_megabytes() -> float:
    # getrusage would carry the parent's peak over.
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1000


def measure(folder: Path, count: int) -> tuple[float, float]:
    load = mtsm.load_dataset
    before, started = peak_megabytes(), time.perf_counter()
    dataset = load(folder)
    seconds = time.perf_counter() - started
    if len(dataset.captions) != 5 * count or not all(one.path.is_file() for one in dataset):
        raise SystemExit("The data set was not read whole.")
    return seconds, peak_megabytes() - before


def main(images: int) -> None:
    print("| Images | File, MB | Seconds | Added memory, MB |\n|---|---|---|---|")
    for count in images // 10, images:
        pool = concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        with pool, tempfile.TemporaryDirectory() as folder:
            size = write_dataset(Path(folder), count).stat().st_size / 1e6
            seconds, memory = pool.submit(measure, Path(folder), count).result()
        print(f"| {count:,} | {size:.0f} | {seconds:.1f} | {memory:.0f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=123_287)
    main(parser.parse_args().images)
