"""The FC paper's variants on a small data set, all shrunk by one factor.

python studies/quality.py flickr8k/ [--out FOLDER] [--jobs 2]

It writes quality.md and quality.png. It resumes from quality.jsonl, and an unfinished run from its
checkpoint under --runs.
"""

import argparse
import concurrent.futures
import hashlib
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from results import Point, Results, table

import mtsm
from mtsm.settings.as_text import parse_changes

UNMASKED = "fc-sa, no mask"
SEEDS = {"fc4": 4, "fc-sa": 4}
METRICS = ("BLEU-1", "BLEU-4", "METEOR", "ROUGE-L", "CIDEr")
# CIDEr on COCO after SCST: the paper's Table 4, and the mean of its four runs without the mask.
PAPER = {
    "fc0": 122.0,
    "fc1": 124.4,
    "fc2": None,
    "fc3": 120.0,
    "fc4": 124.4,
    "fc5": 120.8,
    "fc6": 117.0,
    "fc7": None,
    "fc8": None,
    "fc-sa": 128.8,
    UNMASKED: 125.2,
}
# The papers' own training needs COCO's size, so every variant takes `mtsm-small`'s.
RECIPE = ("features.", "train.", "decode.", "model.feature_", "model.norm_first", "model.tie_")


def changes_for(factor: int, epochs: int, overrides: dict[str, str]) -> dict[str, Any]:
    """Return what every variant changes in its preset."""
    small, full = mtsm.get_preset("mtsm-small").flatten(), mtsm.get_preset("fc-sa").flatten()
    recipe = {k: v for k, v in small.items() if k.startswith(RECIPE) and v != full[k]}
    widths = {name: full[name] // factor for name in ("model.width", "model.inner_width")}
    return recipe | widths | {"train.epochs": epochs, "scst.epochs": 0} | overrides


def all_points() -> list[Point]:
    # Every variant's first seed comes first, so that a sweep that is stopped early compares them.
    seeds = range(max(SEEDS.values()))
    return [{"variant": v, "seed": s} for s in seeds for v in PAPER if s < SEEDS.get(v, 1)]


def flags(changes: dict[str, Any]) -> list[str]:
    return [f"--set={name}={value}" for name, value in changes.items()]


def call(*arguments: object, threads: int | None = None) -> str:
    limits = ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS")
    environment = os.environ | dict.fromkeys(limits if threads else (), str(threads))
    command = [sys.executable, "-m", "mtsm", *map(str, arguments), "--no-progress"]
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise SystemExit(f"mtsm {arguments[0]} failed. Run the sweep again to resume.")
    return done.stdout


def train_and_score(point: Point, changes: dict[str, Any], options: argparse.Namespace) -> Point:
    preset, *unmasked = point["variant"].split(", ")
    name = f"{preset}{'-no-mask' * len(unmasked)}-{point['seed']}"
    run = mtsm.RunFolder(options.runs / point["sweep"] / name)
    own = changes | {"model.look_ahead_mask": not unmasked, "train.seed": point["seed"]}
    threads = max(1, (os.cpu_count() or 1) // options.jobs) if options.jobs > 1 else None
    store = ["--features", options.features] if options.features else []
    training = ["--preset", preset, "--out", run.path, "--resume", "--no-report", *flags(own)]
    call("train", options.dataset, *training, *store, threads=threads)
    scores = call("evaluate", run.path, options.dataset, "--json", *store, threads=threads)
    history = run.read_history()
    return point | {
        "parameters": run.read_model().count_params(),
        "minutes": sum(record["seconds"] for record in history) / 60,
        "val_CIDEr": [record["val_CIDEr"] for record in history],
        "loss": history[-1]["loss"],
        **{name: json.loads(scores)[name] for name in METRICS},
    }


def write_report(rows: list[Point], out: Path) -> None:
    runs = {variant: [row for row in rows if row["variant"] == variant] for variant in PAPER}

    def cell(own: list[Point], name: str) -> str:
        values = [row[name] for row in own if row[name] is not None]
        if len(values) > 1:
            return f"{statistics.mean(values):.1f} ± {statistics.stdev(values):.1f}"
        return f"{values[0]:.1f}" if values else "–"

    lines = [
        [
            f"`{variant}`",
            f"{len(own)} of {SEEDS.get(variant, 1)}",
            f"{own[0]['parameters'] / 1e6:.1f} M" if own else "–",
            *(cell(own, name) for name in METRICS),
            PAPER[variant] or "not given",
        ]
        for variant, own in runs.items()
    ]
    (out / "quality.md").write_text(
        "# Quality\n\nWritten by `studies/quality.py`. [The studies](../studies.md) has the "
        "method. Scores are on the test split; ± is the standard deviation over seeds.\n\n"
        + table(["Variant", "Seeds run", "Parameters", *METRICS, "Paper's CIDEr, COCO"], lines)
        + "\n![The table as a plot, and the validation curves](quality.png)\n",
        encoding="utf-8",
    )

    figure = Figure(figsize=(12, 4), layout="constrained")
    ours, paper, curves = figure.subplots(1, 3)
    for place, (variant, own) in enumerate(runs.items()):
        colour = f"C{place}" if place < 10 else "black"
        ours.plot([row["CIDEr"] for row in own], [place] * len(own), "o", color=colour)
        if published := PAPER[variant]:
            paper.plot(published, place, "o", color=colour)
        for row in own[:1]:
            curves.plot(range(1, len(row["val_CIDEr"]) + 1), row["val_CIDEr"], color=colour)
    for axes, title in (ours, "Test CIDEr, a dot a seed"), (paper, "Paper: CIDEr on COCO"):
        axes.set(title=title, ylim=(len(runs) - 0.5, -0.5))
        axes.set_yticks(range(len(runs)), list(runs))
    curves.set(title="Validation CIDEr", xlabel="Epoch")
    figure.savefig(out / "quality.png", dpi=90)


def main(options: argparse.Namespace) -> None:
    overrides = parse_changes(options.set)
    changes = changes_for(options.factor, options.epochs, overrides)
    dataset = mtsm.load_dataset(options.dataset)
    identity = [changes, [(one.name, one.split, one.captions) for one in dataset]]
    sweep = {
        "sweep": hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:12]
    }
    results = Results(options.out / "quality.jsonl")
    if any(row["sweep"] != sweep["sweep"] for row in results.rows):
        raise SystemExit(f"{results.path} is of a sweep with other data or settings. Change --out.")
    wanted = [point for point in all_points() if point["variant"] in (options.only or PAPER)]
    wanted = [point | sweep for point in wanted if not results.find(point)]
    if wanted:
        extractor = mtsm.RegionExtractor(mtsm.get_preset("fc-sa").override(changes).features)
        mtsm.extract_features(dataset.filter(lambda one: one.split), extractor, options.features)

    pool = concurrent.futures.ThreadPoolExecutor(options.jobs)
    try:
        started = [pool.submit(train_and_score, point, changes, options) for point in wanted]
        for future in concurrent.futures.as_completed(started):
            results.add(future.result())
            write_report(results.rows, options.out)
    finally:
        pool.shutdown(cancel_futures=True)
    write_report(results.rows, options.out)
    print(options.out / "quality.md")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs", "studies"))
    parser.add_argument("--runs", type=Path, default=Path("runs", "sweep"))
    parser.add_argument("--features", type=Path, help="the store; by default, in the cache")
    parser.add_argument("--factor", type=int, default=4, help="divides every width")
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--jobs", type=int, default=1, help="runs at once, sharing the cores")
    parser.add_argument("--only", action="append", choices=PAPER, help="train this variant alone")
    parser.add_argument("--set", action="append", default=[], metavar="GROUP.KEY=VALUE")
    try:
        main(parser.parse_args())
    except mtsm.MtsmError as error:
        raise SystemExit(f"Error: {error}") from None
