"""The FC paper's studies of memory and time, for `fc4` and `fc-sa` at full size.

python studies/cost.py [--out FOLDER]

It writes cost.md and cost.png, and resumes from cost.jsonl; delete that to measure again. Each
point is measured in a fresh process, on generated data. Run it on a quiet machine.
"""

import argparse
import concurrent.futures
import multiprocessing
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from results import Point, Results, table

PRESETS = ("fc4", "fc-sa")
BATCH_SIZES = (10, 20, 40, 50, 80, 100, 150)
LENGTH_FACTORS = tuple(round(1 + tenths / 10, 1) for tenths in range(9))
USUAL_BATCH, REGIONS, WORDS, DECODED_WORDS = 50, 50, 10_000, 11
REPEATS = 3

# The paper's Table 1, by batch size, and its images a second on an RTX 2080 Ti.
PAPER = {
    "fc4": {
        "gigabytes": (2.6, 3.7, 6.2, 7.1, 9.6, 8.1, 9.5),
        "epoch minutes": (42, 34, 32, 28, 30, 31, 31),
        "encoder minutes": (26, 19, 20, 17, 16, 18, 16),
    },
    "fc-sa": {
        "gigabytes": (2.1, 3.2, 5.2, 6.5, 9.3, 10.9, 10.7),
        "epoch minutes": (47, 37, 34, 32, 32, 31, 31),
        "encoder minutes": (32, 26, 23, 22, 21, 21, 19),
    },
}
PAPER_RATES = {"fc4": 39.7, "fc-sa": 43.9}


def training(preset: str, batch_size: int = USUAL_BATCH, length_factor: float = 1.0) -> Point:
    sizes = {"batch_size": batch_size, "length_factor": length_factor}
    return {"work": "train", "preset": preset} | sizes


def stretched(preset: str, length_factor: float) -> Point:
    return training(preset, USUAL_BATCH, length_factor) | {"work": "memory"}


def decoding(preset: str) -> Point:
    return training(preset, 10) | {"work": "decode"}


def all_points() -> list[Point]:
    # The two presets take turns, so that a drift in the machine's speed falls on both.
    points = [training(preset, size) for size in BATCH_SIZES for preset in PRESETS]
    points += map(decoding, PRESETS)
    return points + [stretched(p, f) for f in LENGTH_FACTORS for p in PRESETS]


def make_batch(images: int, length_factor: float) -> dict[str, np.ndarray]:
    """One caption an image, as in the paper, of COCO's lengths times the factor."""
    random = np.random.default_rng(0)
    lengths = np.rint((8 + random.negative_binomial(2, 2 / 4.5, (images, 1, 1))) * length_factor)
    positions = np.arange(int(lengths.max()) + 2)
    words = random.integers(4, WORDS, (images, 1, len(positions)))
    token_ids = np.select(
        [positions == 0, positions <= lengths, positions == lengths + 1], [1, words, 2]
    )
    return {
        "features": random.random((images, REGIONS, 2048), np.float32),
        "boxes": np.zeros((images, REGIONS, 4), np.float32),
        "region_mask": np.ones((images, REGIONS), bool),
        "token_ids": token_ids.astype(np.int32),
    }


def median_seconds(work: Callable[[], object]) -> float:
    work()
    seconds = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)


def measure(point: Point, **model_changes: Any) -> Point:
    """Measure one point. The process must be fresh, because a peak never comes down."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ["TF_CPU_ALLOCATOR_USE_BFC"] = "true"  # The allocator that counts, as on a GPU.
    import tensorflow as tf

    import mtsm

    vocabulary = mtsm.Vocabulary(f"word{index}" for index in range(WORDS))
    model = mtsm.Captioner.from_preset(point["preset"], vocabulary, **model_changes)
    batch = make_batch(point["batch_size"], point["length_factor"])
    batch = {name: tf.constant(array) for name, array in batch.items()}
    device = "GPU:0" if tf.config.get_visible_devices("GPU") else "CPU:0"
    found: Point = {"device": device[:3], "parameters": model.count_params()}
    if point["work"] == "decode":
        lengths: dict[str, Any] = {"min_length": DECODED_WORDS, "max_length": DECODED_WORDS}
        seconds = median_seconds(lambda: model.generate(batch, **lengths).scores.numpy())
        return found | {"captions_a_second": point["batch_size"] / seconds}

    model.compile(optimizer="adam")
    model.build_optimizer()
    train = tf.function(model.train_step, autograph=False)
    encode = tf.function(
        lambda x: [m.keys[0, 0, 0] + m.values[0, 0, 0] for m in model.encode(x) if m],
        autograph=False,
    )
    if point["work"] == "train":
        found["step_seconds"] = median_seconds(lambda: float(train(batch)["loss"]))
    else:
        float(train(batch)["loss"])
    found["tensor_gigabytes"] = tf.config.experimental.get_memory_info(device)["peak"] / 1e9
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    found["process_gigabytes"] = resident / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
    if point["work"] == "train":
        found["encoder_seconds"] = median_seconds(lambda: np.array(encode(batch)))
    return found


def in_fresh_process(point: Point, **model_changes: Any) -> Point:
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
        return point | pool.submit(measure, point, **model_changes).result()


def write_report(results: Results, out: Path) -> None:
    def column(name: str, points: Sequence[Point]) -> list[float]:
        return [(results.find(point) or {})[name] for point in points]

    def by_size(name: str) -> list[list[float]]:
        return [column(name, [training(p, size) for size in BATCH_SIZES]) for p in PRESETS]

    def by_length(name: str) -> list[list[float]]:
        return [column(name, [stretched(p, f) for f in LENGTH_FACTORS]) for p in PRESETS]

    def paper(name: str) -> list[Sequence[float]]:
        return [PAPER[preset][name] for preset in PRESETS]

    def side_by_side(axis: str, values: Sequence[object], columns: dict[str, Any]) -> str:
        header = [f"{title}, `{preset}`" for title in columns for preset in PRESETS]
        cells = [
            [f"{value:g}" if title.startswith("Paper") else f"{value:.2f}" for value in series]
            for title, pair in columns.items()
            for series in pair
        ]
        return table([axis, *header], zip(values, *cells, strict=True))

    memory = {"Tensors": by_size("tensor_gigabytes"), "Process": by_size("process_gigabytes")}
    steps = {"Seconds": by_size("step_seconds"), "Paper, minutes an epoch": paper("epoch minutes")}
    encoder = {
        "Seconds": by_size("encoder_seconds"),
        "Paper, minutes an epoch": paper("encoder minutes"),
    }
    lengths = {"Tensors": by_length("tensor_gigabytes"), "Process": by_length("process_gigabytes")}
    decoded = [results.find(decoding(preset)) or {} for preset in PRESETS]
    rates = [
        (f"`{p}`", f"{row['parameters']:,}", f"{row['captions_a_second']:.1f}", PAPER_RATES[p])
        for p, row in zip(PRESETS, decoded, strict=True)
    ]
    sections = {
        "Peak memory in GB, by batch size": side_by_side(
            "Batch", BATCH_SIZES, memory | {"Paper": paper("gigabytes")}
        ),
        "A training step": side_by_side("Batch", BATCH_SIZES, steps),
        "The encoder's forward pass": side_by_side("Batch", BATCH_SIZES, encoder),
        "Peak memory in GB, by caption length": side_by_side("Factor", LENGTH_FACTORS, lengths),
        "Decoding": table(["Preset", "Parameters", "Captions a second", "Paper"], rates),
    }
    head = (
        f"# Memory and time\n\nWritten by `studies/cost.py`, on a {decoded[0]['device']}. "
        "[The studies](../studies.md) has the method.\n\n![The tables as plots](cost.png)\n"
    )
    text = head + "".join(f"\n## {title}\n\n{body}" for title, body in sections.items())
    (out / "cost.md").write_text(text, encoding="utf-8")

    figure = Figure(figsize=(12, 6), layout="constrained")
    panels: list[tuple[str, str, Sequence[float], Any]] = [
        ("Tensors' peak, GB", "Batch", BATCH_SIZES, memory["Tensors"]),
        ("Training step, s", "Batch", BATCH_SIZES, steps["Seconds"]),
        ("Encoder, s", "Batch", BATCH_SIZES, encoder["Seconds"]),
        ("Tensors' peak, GB", "Caption length factor", LENGTH_FACTORS, lengths["Tensors"]),
        ("Paper: GPU memory, GB", "Batch", BATCH_SIZES, paper("gigabytes")),
        ("Paper: epoch, minutes", "Batch", BATCH_SIZES, paper("epoch minutes")),
        ("Paper: encoder, minutes", "Batch", BATCH_SIZES, paper("encoder minutes")),
    ]
    *line_axes, bar_axes = figure.subplots(2, 4).flat
    for axes, (title, label, x, pair) in zip(line_axes, panels, strict=True):
        for preset, series in zip(PRESETS, pair, strict=True):
            axes.plot(x, series, marker="o", label=preset)
        axes.set(title=title, xlabel=label, ylim=(0, 1.1 * np.max(pair)))
    line_axes[0].legend()
    bar_axes.bar(PRESETS, [row["captions_a_second"] for row in decoded], color=["C0", "C1"])
    bar_axes.set(title="Captions a second")
    figure.savefig(out / "cost.png", dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs", "studies"))
    folder = parser.parse_args().out
    finished = Results(folder / "cost.jsonl")
    for wanted in all_points():
        if not finished.find(wanted):
            finished.add(in_fresh_process(wanted))
            print(finished.rows[-1], file=sys.stderr)
    write_report(finished, folder)
    print(folder / "cost.md")
