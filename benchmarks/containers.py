"""Peak memory to read a Parquet file and a WebDataset shard, at one size and at ten times that.

python benchmarks/containers.py [--images 2000]

Each is one file, and the Parquet file one row group, which is the worst case. A fresh process loads
it, and hashes and decodes every image, as extraction does.
"""

import argparse
import concurrent.futures
import io
import multiprocessing
import tarfile
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from reading import peak_megabytes

import mtsm
from mtsm.images.loading import load_image


def samples(count: int) -> Iterator[tuple[str, bytes, str]]:
    """Yield names in a random order, JPEG files that differ in a trailer, and captions."""
    random, buffer = np.random.default_rng(0), io.BytesIO()
    Image.fromarray(random.integers(0, 256, (256, 256, 3), np.uint8)).save(buffer, "JPEG")
    for number in random.permutation(count):
        data = buffer.getvalue() + str(number).encode()
        yield f"{number:06d}", data, f"A field of noise, the one with the number {number}."


def write_parquet(path: Path, count: int) -> None:
    rows = [
        {"image": {"bytes": data, "path": f"{key}.jpg"}, "caption": text}
        for key, data, text in samples(count)
    ]
    pq.write_table(pa.Table.from_pylist(rows), path, compression="none")


def write_tar(path: Path, count: int) -> None:
    with tarfile.open(path, "w") as archive:
        for key, data, text in samples(count):
            for name, content in (f"{key}.jpg", data), (f"{key}.txt", text.encode()):
                header = tarfile.TarInfo(name)
                header.size = len(content)
                archive.addfile(header, io.BytesIO(content))


def measure(path: Path, count: int) -> tuple[float, float]:
    started = time.perf_counter()
    examples = mtsm.load_dataset(path).in_reading_order()
    if len({one.key() for one in examples if load_image(one.path).size}) != count:
        raise SystemExit("The data set was not read whole.")
    return time.perf_counter() - started, peak_megabytes()


def main(images: int) -> None:
    print("| File | Images | Size, MB | Seconds | Peak memory, MB |\n|---|---|---|---|---|")
    for name, write in ("train.parquet", write_parquet), ("train.tar", write_tar):
        for count in images, 10 * images:
            pool = concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            with pool, tempfile.TemporaryDirectory() as folder:
                write(path := Path(folder, name), count)
                seconds, memory = pool.submit(measure, path, count).result()
                size = path.stat().st_size / 1e6
            print(f"| {name} | {count:,} | {size:,.0f} | {seconds:.1f} | {memory:.0f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=2000)
    main(parser.parse_args().images)
