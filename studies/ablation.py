"""What each part is worth, and what it costs: one change at a time, on the validation split.

python studies/ablation.py flickr8k/ photos/ [--images 3000]

It prints the table. A run that is under --runs is resumed. With --only it trains
those rows and prints nothing, so that several processes can share the work.
"""

import argparse
import statistics
import time
from pathlib import Path
from typing import Any, NamedTuple

from results import table

import mtsm
from mtsm.evaluation.scoring import quick_scores
from mtsm.images.finding import walk_images
from mtsm.runtimes.keras import KerasRuntime
from mtsm.settings.as_text import parse_changes


class Row(NamedTuple):
    """A change to the row called `parent`, or with no parent to `mtsm-small`."""

    title: str
    parent: str | None
    changes: dict[str, Any]


ROWS = {
    "crops": Row("DETR's boxes, ResNet-50 on crops", None, {"features.whole_image": False}),
    "whole": Row("With the whole image", "crops", {"features.whole_image": True}),
    "pooled": Row("Boxes pooled from one pass", "whole", {"features.box_features": "pooled"}),
    "small": Row(
        "DINOv2-small at 168 pixels",
        "pooled",
        {"features.backbone": "facebook/dinov2-small", "features.image_size": 168},
    ),
    "grid": Row(
        "A 4×4 grid instead of boxes",
        "small",
        {"features.boxes": False, "features.grid": 4, "features.box_features": "crops"},
    ),
    "both": Row(
        "The grid and boxes", "grid", {"features.boxes": True, "features.box_features": "pooled"}
    ),
    "plain": Row("The grid without geometry", "grid", {"model.encoder_mixer": "attention"}),
    "plain_boxes": Row("The boxes without geometry", "small", {"model.encoder_mixer": "attention"}),
    "base": Row(
        "The grid from DINOv2-base at 224 pixels",
        "grid",
        {"features.backbone": "facebook/dinov2-base", "features.image_size": 224},
    ),
    "scst": Row("Then four epochs of SCST", "grid", {"train.epochs": 0, "scst.epochs": 4}),
    "seed": Row("Another seed", "grid", {"train.seed": 1}),
    "fine": Row("A 6×6 grid", "grid", {"features.grid": 6}),
    "sharp": Row("224 pixels", "grid", {"features.image_size": 224}),
    "unsmoothed": Row("No label smoothing", "grid", {"train.label_smoothing": 0}),
    "untied": Row("Untied embeddings", "grid", {"model.tie_embeddings": False}),
    "wide": Row("Half as wide again", "grid", {"model.width": 384, "model.inner_width": 768}),
    "deep": Row(
        "A layer more on each side", "grid", {"model.encoder_layers": 2, "model.decoder_layers": 3}
    ),
    "greedy": Row("SCST's baseline the greedy caption", "scst", {"scst.baseline": "greedy"}),
    "faster": Row("SCST at twice the rate", "scst", {"scst.learning_rate": 2e-4}),
}


def settings_of(name: str | None, overrides: dict[str, str]) -> mtsm.Settings:
    if name is None:
        return mtsm.get_preset("mtsm-small")
    return settings_of(ROWS[name].parent, overrides).override(ROWS[name].changes | overrides)


def train(name: str, settings: mtsm.Settings, training: mtsm.Dataset, runs: Path) -> None:
    """With no validation split to choose an epoch, the one that is scored stays unseen."""
    start = None if settings.train.epochs else runs / str(ROWS["scst"].parent)
    mtsm.train(training, runs / name, settings, resume=True, from_run=start)


def score(captioner: mtsm.ImageCaptioner[Any], validation: mtsm.Dataset) -> mtsm.Scores:
    store = mtsm.extract_features(validation, captioner.extractor)
    return quick_scores(KerasRuntime(captioner.model), validation, store, progress=True)


def images_a_second(
    captioners: dict[str, mtsm.ImageCaptioner[Any]], photos: list[Path], rounds: int
) -> dict[str, float]:
    """From files to text, warm. The rows take turns, so that a change of speed falls on all."""
    seconds: dict[str, list[float]] = {name: [] for name in captioners}
    for captioner in captioners.values():
        captioner.caption(photos[:2])
    for _ in range(rounds):
        for name, captioner in captioners.items():
            started = time.perf_counter()
            captioner.caption(photos)
            seconds[name].append(time.perf_counter() - started)
    return {name: len(photos) / statistics.median(own) for name, own in seconds.items()}


def main(options: argparse.Namespace) -> None:
    overrides = parse_changes(options.set)
    dataset, photos = mtsm.load_dataset(options.dataset), list(walk_images(options.photos))
    if not photos:
        raise SystemExit(f"{options.photos} has no images to time the rows on.")
    training = dataset.split("train").take(options.images)
    validation = dataset.split("val").filter(lambda example: example.captions)
    for name in options.only or ROWS:
        train(name, settings_of(name, overrides), training, options.runs)
    if options.only:
        return
    captioners = {name: mtsm.load(options.runs / name) for name in ROWS}
    scores = {name: score(one, validation) for name, one in captioners.items()}
    speeds = images_a_second(captioners, photos[: options.photos_timed], options.rounds)
    print(format_rows(scores, speeds))


def format_rows(scores: dict[str, mtsm.Scores], speeds: dict[str, float]) -> str:
    numbers, lines = {name: number for number, name in enumerate(ROWS, 1)}, []
    for name, (title, parent, _) in ROWS.items():
        own = scores[name]
        change = (
            [numbers[parent], mtsm.compare(own, scores[parent])["CIDEr"]] if parent else ["", ""]
        )
        values = f"{own['BLEU-4']:.1f}", f"{own['CIDEr']:.1f}"
        lines.append([numbers[name], title, *values, *change, f"{speeds[name]:.1f}"])
    header = ["Row", "Change", "BLEU-4", "CIDEr", "Against row", "CIDEr gained (95%)"]
    return table([*header, "Images a second"], lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("photos", type=Path, help="a folder of photos to time each row on")
    parser.add_argument("--runs", type=Path, default=Path("runs", "ablation"))
    parser.add_argument("--images", type=int, default=3000, help="of the training split")
    parser.add_argument("--photos-timed", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", action="append", choices=ROWS)
    parser.add_argument("--set", action="append", default=[], metavar="GROUP.KEY=VALUE")
    try:
        main(parser.parse_args())
    except mtsm.MtsmError as error:
        raise SystemExit(f"Error: {error}") from None
