"""Seconds to add to a large table, and for jobs of growing size. The model is a stand-in.

python benchmarks/merging.py
"""

import tempfile
import time
from pathlib import Path

from mtsm.outputs.table import CaptionTable
from mtsm.outputs.writer import JobOptions, bare_caption

CAPTION = bare_caption("A dog runs along a beach with a stick in its mouth.")


def job(table: Path, numbers: range) -> float:
    """Return the seconds that the writer takes over these images."""
    started, writer = time.perf_counter(), CaptionTable(table, JobOptions())
    for number in numbers:
        name = str(table.parent / "photos" / f"{number // 1000}" / f"{number}.jpg")
        if not next(writer.read(name)).text:
            writer.add(name, CAPTION)
    writer.finish()
    return time.perf_counter() - started


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for rows in 25_000, 50_000, 100_000:
            path = Path(folder, f"{rows}.csv")
            whole, more = job(path, range(rows)), job(path, range(rows, rows + 100))
            print(f"{rows:,} rows: {whole:.1f} s to write, {more:.1f} s to add 100")
